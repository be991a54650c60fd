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
	// Proposal lacks its ID and its Leader.
	Proposal Proposal
	// Timeout is the time until the verdict. A group's ranks have as long again to make their calls.
	Timeout  time.Duration
	SkipDown bool
	// Home names a port's node.
	Home func(hold.Change) string
	// Withdrawn, if set, gives a reason once the caller has stopped waiting for the other ranks.
	Withdrawn func() *api.Refusal
}

// mostNodesListed bounds the list in a message. It only spares a resolver from asking every node.
const mostNodesListed = 32

// A coordinator is a switch as its leader runs it.
type coordinator struct {
	*Node
	Request
	deadline time.Time
	revision string
	result   api.SwitchResult
	done     func(api.SwitchResult, *api.Refusal)
}

// Lead runs a switch, and calls done once the nodes that can be reached have applied its verdict.
func (n *Node) Lead(motion Request, done func(api.SwitchResult, *api.Refusal)) {
	c := &coordinator{Node: n, Request: motion, deadline: n.queue.Now().Add(motion.Timeout), done: done}
	c.Proposal.ID, c.Proposal.Leader = n.newID(), n.name
	c.result = api.SwitchResult{ID: c.Proposal.ID, DryRun: c.Proposal.DryRun, Moves: []api.SwitchMove{}}
	n.leading[c.Proposal.ID] = true
	c.call()
}

func (c *coordinator) round(step Step) *round {
	p := &round{request: Message{Step: step, ID: c.Proposal.ID}, nodes: c.Proposal.Nodes, deadline: c.deadline, failFast: step != StepCall}
	if step == StepPrepare {
		p.request.Revision = c.revision
	} else if p.request.Proposal = new(c.Proposal); len(p.nodes) > mostNodesListed {
		p.request.Proposal.Nodes = nil
	}
	return p
}

func (c *coordinator) call() {
	p := c.round(StepCall)
	if c.SkipDown {
		p.deadline = c.queue.Now().Add(min(replyTimeout, c.Timeout/2))
	}
	if c.Withdrawn != nil {
		c.queue.When(func() bool { return p.over() || c.Withdrawn() != nil }, p.deadline, func() {
			if why := c.Withdrawn(); why != nil {
				p.cutShort(why)
			}
		})
	}
	c.run(p, func() { c.afterCall(p) })
}

func (c *coordinator) afterCall(p *round) {
	if c.Proposal.Call != nil {
		c.deadline = c.queue.Now().Add(c.Timeout)
	}
	named := len(c.Proposal.Changes)
	if c.SkipDown {
		c.skip(p)
	}
	for _, answer := range p.answers {
		c.result.Changed = c.result.Changed || answer.Changes
	}
	switch refusal := p.refusal(); {
	case refusal != nil && c.Proposal.Call == nil && isDown(refusal):
		refusal.Message += "; --skip-down goes on without " + text.List(p.refusers())
		c.abortEarly(refusal)
	case refusal != nil:
		c.abortEarly(refusal)
	case named > 0 && len(c.Proposal.Changes) == 0:
		c.abortEarly(api.Refusef(api.CodeNodeDown, "only a port's own node can change its holds, and %s is down", text.List(c.result.Skipped)))
	case c.idle() && !slices.ContainsFunc(c.Proposal.Changes, func(change hold.Change) bool { return !change.Hold }):
		c.abortEarly(nil) // a repeat succeeds, whatever has become of the paths since
	default:
		c.check()
	}
}

// idle reports whether the switch has been found to change nothing. A group's ranks need a verdict all the same.
func (c *coordinator) idle() bool { return !c.result.Changed && c.Proposal.Call == nil }

func isDown(r *api.Refusal) bool {
	return r != nil && (r.Code == api.CodeNodeDown || r.Code == api.CodeTimeout)
}

func (c *coordinator) skip(p *round) {
	down := func(node string) bool { return isDown(p.answers[node].Refusal) }
	c.result.Skipped = slices.DeleteFunc(p.refusers(), func(node string) bool { return !down(node) })
	p.nodes = slices.DeleteFunc(slices.Clone(p.nodes), down)
	c.Proposal.Nodes, c.Proposal.Skipped = p.nodes, c.result.Skipped
	// Only a port's own node can store its hold.
	c.Proposal.Changes = slices.DeleteFunc(slices.Clone(c.Proposal.Changes), func(change hold.Change) bool { return down(c.Home(change)) })
}

func (c *coordinator) check() {
	p := c.round(StepCheck)
	c.run(p, func() {
		c.collectMoves(p)
		if refusal := p.refusal(); refusal != nil || c.Proposal.DryRun || c.idle() {
			c.abortEarly(refusal)
			return
		}
		c.openRecord(c.begin)
	})
}

func (c *coordinator) begin() {
	c.records.putRecord(c.record(Undecided, nil))
	c.trySave(!c.Proposal.IsPause(), c.deadline, func(err error) {
		if err != nil {
			c.records.putRecord(CoordinatorRecord{ID: c.Proposal.ID, Decision: Abort})
			c.abortEarly(api.Refusef(api.CodeDisk, "node %s: cannot store the switch: %v", c.name, err))
			return
		}
		c.prepare()
	})
}

// collectMoves keeps the moves that both ends foresee. One end alone cannot know who else holds the other's port.
func (c *coordinator) collectMoves(p *round) {
	foreseen := map[[2]string]api.SwitchMove{}
	c.result.Changed, c.result.StillHeld = false, p.holds().Holds
	for _, node := range p.nodes {
		answer := p.answers[node]
		c.result.Changed = c.result.Changed || answer.Changes
		c.result.Overridden = append(c.result.Overridden, answer.Overridden...)
		for _, move := range answer.Moves {
			if first, ok := foreseen[[2]string{move.Link[1], move.Link[0]}]; ok {
				// A node of the first release says nothing of MTUs.
				first.MTU = cmp.Or(first.MTU, move.MTU)
				first.PrefixMTU = cmp.Or(first.PrefixMTU, move.PrefixMTU)
				c.result.Moves = append(c.result.Moves, first)
				c.result.Changed = true
			}
			foreseen[move.Link] = move
		}
	}
}

func (c *coordinator) prepare() {
	p := c.round(StepPrepare)
	c.run(p, func() {
		for _, node := range p.nodes {
			c.result.Overridden = append(c.result.Overridden, p.answers[node].Overridden...)
		}
		slices.Sort(c.result.Overridden) // the check and the vote may meet the same objection
		c.result.Overridden = slices.Compact(c.result.Overridden)
		c.conclude(p.refusal())
	})
}

func (c *coordinator) conclude(refusal *api.Refusal) {
	over := false
	outcome := api.Refusef(api.CodeInDoubt, "node %s cannot store the verdict on switch %s, and will keep trying", c.name, c.Proposal.ID)
	told := func(d CoordinatorRecord, unconfirmed []string) {
		over, outcome, c.result.Unconfirmed = true, d.Refusal, unconfirmed
	}
	switch {
	case refusal != nil: // nobody else proposes to commit, so this need not wait for the register
		c.decide(c.record(Abort, refusal), told)
	case c.revision != "":
		outcome.Message = "etcd has not taken the verdict on switch " + c.Proposal.ID + ", which is in doubt until it answers"
		c.proposeDecision(c.record(Undecided, nil), c.deadline.Add(replyTimeout), told)
	default:
		c.decide(c.record(Commit, nil), told)
	}
	c.queue.When(func() bool { return over }, c.queue.Now().Add(max(c.Timeout, 2*replyTimeout)), func() { c.finish(outcome) })
}

func (c *coordinator) record(verdict Decision, refusal *api.Refusal) CoordinatorRecord {
	return CoordinatorRecord{
		ID: c.Proposal.ID, Heading: c.Proposal.heading(), Revision: c.revision, Decision: verdict, Refusal: refusal,
		Unconfirmed: c.Proposal.Nodes, isPause: c.Proposal.IsPause(),
	}
}

// abortEarly ends a switch on which nobody has voted. That needs no record: a node that misses it asks, and is disowned.
func (c *coordinator) abortEarly(refusal *api.Refusal) {
	p := &round{
		request:  Message{Step: StepSettle, ID: c.Proposal.ID, Decision: Abort, Refusal: refusal},
		deadline: schedule.Earliest(c.queue.Now().Add(replyTimeout), c.deadline.Add(resendAfter)),
		nodes:    c.Proposal.Nodes,
	}
	if isDown(refusal) && c.Proposal.Call == nil {
		p.nodes = slices.DeleteFunc(slices.Clone(p.nodes), func(node string) bool { return node == refusal.Node })
	}
	if c.isNews(refusal) {
		c.recordHistory(historyEntryOf(c.Proposal.heading(), Abort, refusal))
	}
	c.run(p, func() {
		delete(c.leading, c.Proposal.ID)
		c.finish(refusal)
	})
}

func (c *coordinator) isNews(refusal *api.Refusal) bool {
	return refusal != nil && refusal.Code != api.CodeBusy && refusal.Code != api.CodeInDoubt && !c.Proposal.DryRun
}

func (c *coordinator) finish(refusal *api.Refusal) {
	const leastUsefulTimeout = 100 * time.Millisecond
	if refusal != nil && refusal.Code == api.CodeTimeout && c.Timeout < leastUsefulTimeout && c.Proposal.Call == nil {
		refusal = api.Refusef(api.CodeTimeout,
			"the timeout of %v ran out before the nodes could answer: give a longer one", c.Timeout)
	}
	if c.isNews(refusal) {
		c.announcef(api.EventRefused, "refused to %s: %s", c.Proposal.Summary, refusal.Message)
	}
	c.done(c.result, refusal)
}
