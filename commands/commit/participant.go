package commit

import (
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/schedule"
)

const (
	askAfter = 500 * time.Millisecond
	// reportDoubtAfter is how long a vote may wait for its decision before it is logged. Every vote waits briefly.
	reportDoubtAfter = 2 * time.Second
)

// A participantStep is how far one node has got with a switch. Only participant.advance changes it.
//
//	       call          check           prepare            yes         settle
//	joined ────► called ───────► checked ───────► prepared ─────► voted ──────► decided
//	   │           │                │                │
//	   └───────────┴────────────────┴────────────────┴──► dropped
//	    settle, an inquiry, or the leader is down or silent
//
// A step begins when its message arrives, and its answer comes later. A stored vote resumes at voted after a restart.
type participantStep uint8

const (
	joined participantStep = iota
	called
	checked
	prepared
	voted   // the node may no longer abort by itself
	decided // the decision came after the node's yes
	dropped // the node aborted without having voted yes
)

// stepAfter gives the step that each of the leader's messages begins.
var stepAfter = map[Step]participantStep{StepCall: called, StepCheck: checked, StepPrepare: prepared}

// A participant is a switch as one of its nodes sees it.
type participant struct {
	proposal *Proposal
	resource Resource
	since    time.Time

	step   participantStep
	answer *Answer // to the leader's latest message, once there is one
	// giveUp is when a silent leader counts as gone. A node that has not voted then aborts, and one that has
	// voted yes is in doubt.
	giveUp time.Time
	// changesHolds says that a commit would change this node's stored holds.
	changesHolds bool
	// storeID is set while the store may still give this node the decision. The leader's own participant has none,
	// because its coordinator asks the store.
	storeID        string
	proposingAbort bool

	decision Decision
	applied  bool // the resource has carried the decision out
	stored   bool // the decision is on disk, or need not be
	inDoubt  bool
}

func (p *participant) advance(next participantStep) { p.step = next }

func (p *participant) hasVoted() bool { return p.step == voted || p.step == decided }

// blocks reports whether p keeps another switch in its lock scope from passing the check.
func (p *participant) blocks() bool {
	refused := p.answer != nil && p.answer.Refusal != nil
	return p.step != called && p.decision == Undecided && !refused && !p.proposal.DryRun && !p.proposal.IsPause()
}

func (n *Node) participant(id string) *participant {
	at := slices.IndexFunc(n.participants, func(p *participant) bool { return p.proposal.ID == id })
	if at >= 0 {
		return n.participants[at]
	}
	return nil
}

func (n *Node) join(proposal *Proposal) *participant {
	p := &participant{proposal: proposal, resource: n.host.Join(proposal), since: n.queue.Now()}
	n.participants = append(n.participants, p)
	n.pollCoordinator(p)
	return p
}

func (n *Node) resume(vote Vote) {
	p := n.join(vote.Proposal)
	p.advance(voted)
	p.answer = &Answer{}
	n.noteStoreID(p, vote.StoreID)
	p.resource.Resume(vote.Reserved)
	n.send(p.proposal.Leader, Message{Step: StepAsk, ID: p.proposal.ID})
}

func (n *Node) noteStoreID(p *participant, storeID string) {
	if p.proposal.Leader != n.name {
		p.storeID = storeID
	}
}

// handleStep handles a call, a check or a prepare. A repeat gets the same answer, and a message out of order gets none.
func (n *Node) handleStep(leader string, m Message) {
	p := n.participant(m.ID)
	if p == nil && m.Step == StepCall && n.records.outcome(m.ID) == Undecided {
		p = n.join(new(*m.Proposal))
	}
	if p == nil || p.decision != Undecided {
		n.reply(leader, m, Refuse(api.CodeRestarted, "nicd has restarted, or has given the switch up"))
		return
	}
	current, wanted := min(p.step, prepared), stepAfter[m.Step]
	passed := p.step == joined || p.answer != nil && p.answer.Refusal == nil
	switch {
	case wanted == current && p.answer != nil:
		n.reply(leader, m, *p.answer)
	case wanted == current+1 && passed:
		n.beginStep(p, m, func(answer Answer) {
			if p.decision == Undecided {
				p.answer = &answer
				n.reply(leader, m, answer)
			}
		})
	}
}

func (n *Node) beginStep(p *participant, m Message, answer func(Answer)) {
	deadline := n.queue.Now().Add(m.Budget)
	p.advance(stepAfter[m.Step])
	p.answer = nil
	p.giveUp = deadline.Add(replyTimeout)
	switch m.Step {
	case StepCall:
		p.resource.Call(deadline, answer)
	case StepCheck:
		*p.proposal = *m.Proposal // less the nodes that were found to be down
		if refusal := n.conflict(p); refusal != nil {
			answer(Answer{Refusal: refusal})
			return
		}
		p.resource.Check(deadline, func(result Answer) {
			p.changesHolds = result.Changes && !p.proposal.IsPause()
			answer(result)
		})
	default:
		n.noteStoreID(p, m.StoreID)
		p.resource.Prepare(deadline, func(vote Answer, reserved []commands.ReservedLink) {
			n.vote(p, vote, reserved, deadline, answer)
		})
	}
}

// conflict refuses a switch while another in the same lock scope has reached its check. A pause conflicts with
// nothing: it changes no hold, and of two pauses or resumes the later wins.
func (n *Node) conflict(p *participant) *api.Refusal {
	if p.proposal.IsPause() {
		return nil
	}
	for _, other := range n.participants {
		if other == p || !other.blocks() || other.proposal.lockScope() != p.proposal.lockScope() {
			continue
		}
		if other.inDoubt && other.storeID != "" {
			return api.Refusef(api.CodeInDoubt,
				"switch %s is in doubt until etcd or its leader, %s, answers", other.proposal.ID, other.proposal.Leader)
		}
		if other.inDoubt {
			return api.Refusef(api.CodeInDoubt,
				`switch %s is in doubt until its leader, %s, answers; `+
					`if that is gone for good, use "nicd switch --resolve"`,
				other.proposal.ID, other.proposal.Leader)
		}
		return api.Refusef(api.CodeBusy, "switch %s (%s) is under way", other.proposal.ID, other.proposal.Summary)
	}
	return nil
}

// vote stores a yes before it gives it. A node whose holds would stay as they are says yes even if its disk fails,
// since it has nothing to lose in a crash: its links follow the holds of their peers.
func (n *Node) vote(
	p *participant, vote Answer, reserved []commands.ReservedLink, deadline time.Time, answer func(Answer),
) {
	if vote.Refusal != nil || p.decision != Undecided {
		answer(vote)
		return
	}
	p.advance(voted)
	p.since = n.queue.Now()
	n.records.addVote(Vote{p.proposal, reserved, p.storeID})
	// A forced switch may have used up its time for the proofs.
	if least := n.queue.Now().Add(diskPatience); deadline.Before(least) {
		deadline = least
	}
	n.trySave(p.changesHolds, deadline, func(err error) {
		if err != nil {
			vote = Refuse(api.CodeDisk, "cannot store the vote: %v", err)
		}
		answer(vote)
	})
}

// pollCoordinator asks the leader for the decision until it is known.
func (n *Node) pollCoordinator(p *participant) {
	n.queue.When(func() bool { return p.decision != Undecided }, n.queue.Now().Add(askAfter), func() {
		now := n.queue.Now()
		if now.After(p.giveUp) {
			n.withdraw(p, api.Refusef(api.CodeTimeout, "the leader, %s, has fallen silent", p.proposal.Leader))
		}
		if p.decision != Undecided {
			return
		}
		if p.hasVoted() && !p.inDoubt && now.Sub(p.since) >= reportDoubtAfter && now.After(p.giveUp) {
			n.doubt(p)
		}
		if p.inDoubt {
			n.proposeAbort(p)
		}
		n.send(p.proposal.Leader, Message{Step: StepAsk, ID: p.proposal.ID})
		n.pollCoordinator(p)
	})
}

func (n *Node) doubt(p *participant) {
	p.inDoubt = true
	whom := "its leader, " + p.proposal.Leader + ", until it answers"
	if p.storeID != "" {
		whom = "etcd and its leader, " + p.proposal.Leader + ", until either answers"
	}
	n.announcef(api.EventInDoubt, "switch %s (%s) is in doubt: asking %s", p.proposal.ID, p.proposal.Summary, whom)
	n.proposeAbort(p)
}

// unknownToCoordinator handles a leader that knows nothing of a switch. If this node has voted yes, the leader must
// have lost its disk, so the switch stays in doubt. A pause is aborted anyway: its leader need not store it, and a
// node that has applied it passes it on.
func (n *Node) unknownToCoordinator(leader, id string) {
	why := api.Refusef(api.CodeRestarted, "the leader, %s, has given the switch up", leader)
	if p := n.participant(id); p != nil && p.proposal.IsPause() && p.storeID == "" {
		n.settle(id, Abort, why, func(Answer) {})
	} else if p != nil {
		n.withdraw(p, why)
	}
}

// withdraw aborts a switch on this node alone. That is safe only before a yes; afterwards the switch is in doubt.
func (n *Node) withdraw(p *participant, why *api.Refusal) {
	switch {
	case !p.hasVoted():
		n.settle(p.proposal.ID, Abort, why, func(Answer) {})
	case why.Code != api.CodeTimeout && !p.inDoubt && p.decision == Undecided:
		n.doubt(p)
	}
}

// settle applies a decision, unless another came first, and calls done with the one that stands.
func (n *Node) settle(id string, decision Decision, why *api.Refusal, done func(Answer)) {
	p := n.participant(id)
	if p == nil {
		done(Answer{Decision: n.records.outcome(id)})
		return
	}
	n.queue.When(func() bool { return p.applied }, schedule.Forever, func() {
		done(Answer{Decision: p.decision, Storing: !p.stored})
	})
	if p.decision != Undecided {
		return
	}
	if p.hasVoted() {
		p.advance(decided)
		p.decision = decision
		n.logDecision(p, why)
		n.records.closeVote(id, decision)
		n.records.remember(historyEntryOf(p.proposal.heading(), decision, why))
	} else {
		p.advance(dropped)
		p.decision = Abort
		p.stored = true // there is nothing to store
	}
	p.resource.Settle(p.decision, why, func() { p.applied = true })
	if p.hasVoted() {
		n.saveForSure(func() { p.stored = true })
	}
	n.queue.When(func() bool { return p.stored && p.applied }, schedule.Forever, func() {
		n.participants = slices.DeleteFunc(n.participants, func(other *participant) bool { return other == p })
	})
}

func (n *Node) logDecision(p *participant, why *api.Refusal) {
	id := p.proposal.ID
	if p.decision == Commit {
		n.announcef(api.EventSwitched, "switch %s is done: %s", id, p.proposal.Summary)
	} else if p.proposal.Leader != n.name || p.inDoubt {
		n.announcef(api.EventRefused, "switch %s (%s) is rolled back%s", id, p.proposal.Summary, because(why))
	}
}

func because(why *api.Refusal) string {
	if why == nil {
		return ""
	}
	return ": " + why.Message
}

// Switches lists the undecided switches that this node takes part in, except dry runs.
func (n *Node) Switches() []api.Switch {
	switches := []api.Switch{}
	for _, p := range n.participants {
		s := api.Switch{
			ID: p.proposal.ID, Leader: p.proposal.Leader, State: api.SwitchPreparing,
			Summary: p.proposal.Summary, Since: p.since,
		}
		if p.hasVoted() {
			s.State = api.SwitchInDoubt
		}
		if p.decision == Undecided && !p.proposal.DryRun {
			switches = append(switches, s)
		}
	}
	return switches
}

// Busy reports whether this node leads a switch, or has a part in one.
func (n *Node) Busy() bool { return len(n.leading)+len(n.participants) > 0 }
