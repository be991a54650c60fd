package commit

import (
	"cmp"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/internal/support/text"
)

// A Request asks a node to lead a switch.
type Request struct {
	// Proposal needs no ID and no Leader: Lead sets them.
	Proposal Proposal
	// Timeout is the time until the decision. A group's ranks have as long again to make their calls.
	Timeout  time.Duration
	SkipDown bool
	// Home names a port's node.
	Home func(hold.Change) string
	// Withdrawn, if set, gives a reason once the caller has stopped waiting for the other ranks.
	Withdrawn func() *api.Refusal
}

// mostNodesListed bounds the list of nodes in a message. The list only saves Resolve from asking every node.
const mostNodesListed = 32

// A coordinatorStep is how far a leader has got with a switch. Only coordinator.advance changes it.
//
//	calling ──► checking ──► opening ──► recording ──► preparing ──► deciding ──► finished
//	   │           │            │            │                                       ▲
//	   └───────────┴────────────┴────────────┴──► aborting ──────────────────────────┘
//	    a refusal, a failed write, a dry run, or nothing to change
type coordinatorStep uint8

const (
	calling   coordinatorStep = iota // finding which nodes are up, and collecting the ranks' calls
	checking                         // the nodes prove the target paths
	opening                          // opening the record in the decision store, if there is one
	recording                        // writing the undecided record to disk
	preparing                        // the nodes move their links and vote
	deciding                         // storing and announcing the decision
	aborting                         // ending a switch on which no node has voted
	finished                         // the caller has its answer
)

// A coordinator is a switch as its leader runs it.
type coordinator struct {
	*Node
	Request
	step coordinatorStep
	// refusal is why the switch fails, or nil. It is set before deciding, aborting and finished.
	refusal  *api.Refusal
	deadline time.Time
	storeID  string
	result   api.SwitchResult
	done     func(api.SwitchResult, *api.Refusal)
}

// Lead runs a switch, and calls done once the nodes that can be reached have applied its decision.
func (n *Node) Lead(request Request, done func(api.SwitchResult, *api.Refusal)) {
	c := &coordinator{Node: n, Request: request, deadline: n.queue.Now().Add(request.Timeout), done: done}
	c.Proposal.ID, c.Proposal.Leader = n.newID(), n.name
	c.result = api.SwitchResult{ID: c.Proposal.ID, DryRun: c.Proposal.DryRun, Moves: []api.SwitchMove{}}
	n.leading[c.Proposal.ID] = true
	c.advance(calling)
}

// advance enters a step and starts its work. The work calls advance again when it is over.
func (c *coordinator) advance(next coordinatorStep) {
	c.step = next
	switch c.step {
	case calling:
		c.call()
	case checking:
		c.check()
	case opening:
		c.openRecord()
	case recording:
		c.saveUndecided()
	case preparing:
		c.prepare()
	case deciding:
		c.conclude()
	case aborting:
		c.announceAbort()
	case finished:
		c.finish()
	}
}

func (c *coordinator) round(step Step) *round {
	r := &round{
		request: Message{Step: step, ID: c.Proposal.ID},
		nodes:   c.Proposal.Nodes, deadline: c.deadline, failFast: step != StepCall,
	}
	if step == StepPrepare {
		r.request.StoreID = c.storeID
		return r
	}
	r.request.Proposal = new(c.Proposal)
	if len(r.nodes) > mostNodesListed {
		r.request.Proposal.Nodes = nil
	}
	return r
}

func (c *coordinator) call() {
	r := c.round(StepCall)
	if c.SkipDown {
		r.deadline = c.queue.Now().Add(min(replyTimeout, c.Timeout/2))
	}
	if c.Withdrawn != nil {
		c.queue.When(func() bool { return r.over() || c.Withdrawn() != nil }, r.deadline, func() {
			if why := c.Withdrawn(); why != nil {
				r.cutShort(why)
			}
		})
	}
	c.run(r, func() { c.afterCall(r) })
}

func (c *coordinator) afterCall(r *round) {
	if c.Proposal.Call != nil {
		c.deadline = c.queue.Now().Add(c.Timeout)
	}
	named := len(c.Proposal.Changes)
	if c.SkipDown {
		c.skip(r)
	}
	for _, answer := range r.answers {
		c.result.Changed = c.result.Changed || answer.Changes
	}
	liftsHold := slices.ContainsFunc(c.Proposal.Changes, func(change hold.Change) bool { return !change.Hold })
	switch refusal := r.refusal(); {
	case refusal != nil && c.Proposal.Call == nil && isDown(refusal):
		refusal.Message += "; --skip-down goes on without " + text.List(r.refusers())
		c.abortEarly(refusal)
	case refusal != nil:
		c.abortEarly(refusal)
	case named > 0 && len(c.Proposal.Changes) == 0:
		c.abortEarly(api.Refusef(api.CodeNodeDown,
			"only a port's own node can change its holds, and %s is down", text.List(c.result.Skipped)))
	case c.isNoOp() && !liftsHold:
		c.abortEarly(nil) // a repeated request succeeds, even if the paths have failed since
	default:
		c.advance(checking)
	}
}

// isNoOp reports whether the switch is known to change nothing. A group's switch always runs: its ranks need an answer.
// So does an emergency stop, which must supersede the orders that are in doubt, or known only to a node that is down.
func (c *coordinator) isNoOp() bool {
	return !c.result.Changed && c.Proposal.Call == nil && !c.isEmergencyStop()
}

func isDown(r *api.Refusal) bool {
	return r != nil && (r.Code == api.CodeNodeDown || r.Code == api.CodeTimeout)
}

func (c *coordinator) skip(r *round) {
	down := func(node string) bool { return isDown(r.answers[node].Refusal) }
	c.result.Skipped = slices.DeleteFunc(r.refusers(), func(node string) bool { return !down(node) })
	r.nodes = slices.DeleteFunc(slices.Clone(r.nodes), down)
	c.Proposal.Nodes, c.Proposal.Skipped = r.nodes, c.result.Skipped
	// Only a port's own node can store its hold.
	homeIsDown := func(change hold.Change) bool { return down(c.Home(change)) }
	c.Proposal.Changes = slices.DeleteFunc(slices.Clone(c.Proposal.Changes), homeIsDown)
}

func (c *coordinator) check() {
	r := c.round(StepCheck)
	c.run(r, func() {
		c.collectMoves(r)
		if refusal := r.refusal(); refusal != nil || c.Proposal.DryRun || c.isNoOp() {
			c.abortEarly(refusal)
			return
		}
		c.advance(opening)
	})
}

func (c *coordinator) saveUndecided() {
	c.records.putRecord(c.record(Undecided, nil))
	c.trySave(!c.Proposal.IsPause(), c.deadline, func(err error) {
		if err != nil {
			c.records.putRecord(CoordinatorRecord{ID: c.Proposal.ID, Decision: Abort})
			c.abortEarly(api.Refusef(api.CodeDisk, "node %s: cannot store the switch: %v", c.name, err))
			return
		}
		c.advance(preparing)
	})
}

// collectMoves keeps the moves that both ends plan. One end alone cannot know who else holds the other end's port.
func (c *coordinator) collectMoves(r *round) {
	planned := map[[2]string]api.SwitchMove{}
	c.result.Changed = false
	c.result.StillHeld = r.holds().Holds
	for _, node := range r.nodes {
		answer := r.answers[node]
		c.result.Changed = c.result.Changed || answer.Changes
		c.result.Overridden = append(c.result.Overridden, answer.Overridden...)
		for _, move := range answer.Moves {
			if first, ok := planned[[2]string{move.Link[1], move.Link[0]}]; ok {
				// A node of the first release says nothing of MTUs.
				first.MTU = cmp.Or(first.MTU, move.MTU)
				c.result.Moves = append(c.result.Moves, first)
				c.result.Changed = true
			}
			planned[move.Link] = move
		}
	}
}

func (c *coordinator) prepare() {
	r := c.round(StepPrepare)
	c.run(r, func() {
		for _, node := range r.nodes {
			c.result.Overridden = append(c.result.Overridden, r.answers[node].Overridden...)
		}
		slices.Sort(c.result.Overridden) // the check and the vote may meet the same objection
		c.result.Overridden = slices.Compact(c.result.Overridden)
		c.refusal = r.refusal()
		c.advance(deciding)
	})
}

// conclude decides by the votes. If the decision cannot be stored in time, the caller hears that it is in doubt.
func (c *coordinator) conclude() {
	over := false
	outcome := api.Refusef(api.CodeInDoubt,
		"node %s cannot store the verdict on switch %s, and will keep trying", c.name, c.Proposal.ID)
	announced := func(rec CoordinatorRecord, unconfirmed []string) {
		over = true
		outcome = rec.Refusal
		c.result.Unconfirmed = unconfirmed
	}
	switch {
	case c.refusal != nil: // only the leader proposes Commit, so an abort need not wait for the store
		c.decide(c.record(Abort, c.refusal), announced)
	case c.storeID != "":
		outcome.Message = "etcd has not taken the verdict on switch " + c.Proposal.ID +
			", which is in doubt until it answers"
		c.proposeDecision(c.record(Undecided, nil), c.deadline.Add(replyTimeout), announced)
	default:
		c.decide(c.record(Commit, nil), announced)
	}
	c.queue.When(func() bool { return over }, c.queue.Now().Add(max(c.Timeout, 2*replyTimeout)), func() {
		c.refusal = outcome
		c.advance(finished)
	})
}

func (c *coordinator) record(decision Decision, refusal *api.Refusal) CoordinatorRecord {
	return CoordinatorRecord{
		ID: c.Proposal.ID, Heading: c.Proposal.heading(), StoreID: c.storeID, Decision: decision, Refusal: refusal,
		Unconfirmed: c.Proposal.Nodes, isPause: c.Proposal.IsPause(),
	}
}

// abortEarly ends a switch on which no node has voted. A nil refusal means that there was nothing to do.
func (c *coordinator) abortEarly(refusal *api.Refusal) {
	c.refusal = refusal
	c.advance(aborting)
}

// announceAbort stores no record: a node that misses the message asks, hears that the switch is unknown, and aborts.
func (c *coordinator) announceAbort() {
	refusal := c.refusal
	r := &round{
		request:  Message{Step: StepSettle, ID: c.Proposal.ID, Decision: Abort, Refusal: refusal},
		deadline: schedule.Earliest(c.queue.Now().Add(replyTimeout), c.deadline.Add(resendAfter)),
		nodes:    c.Proposal.Nodes,
	}
	if isDown(refusal) && c.Proposal.Call == nil {
		r.nodes = slices.DeleteFunc(slices.Clone(r.nodes), func(node string) bool { return node == refusal.Node })
	}
	if c.isWorthLogging(refusal) {
		c.recordHistory(historyEntryOf(c.Proposal.heading(), Abort, refusal))
	}
	c.run(r, func() {
		delete(c.leading, c.Proposal.ID)
		c.advance(finished)
	})
}

// isWorthLogging reports whether a refusal belongs in the log and the history.
func (c *coordinator) isWorthLogging(refusal *api.Refusal) bool {
	return refusal != nil && refusal.Code != api.CodeBusy && refusal.Code != api.CodeInDoubt && !c.Proposal.DryRun
}

func (c *coordinator) finish() {
	const leastUsefulTimeout = 100 * time.Millisecond
	refusal := c.refusal
	timedOut := refusal != nil && refusal.Code == api.CodeTimeout
	if timedOut && c.Timeout < leastUsefulTimeout && c.Proposal.Call == nil {
		refusal = api.Refusef(api.CodeTimeout,
			"the timeout of %v ran out before the nodes could answer: give a longer one", c.Timeout)
	}
	if c.isWorthLogging(refusal) {
		c.announcef(api.EventRefused, "refused to %s: %s", c.Proposal.Summary, refusal.Message)
	}
	c.done(c.result, refusal)
}
