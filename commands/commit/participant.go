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
	// Every switch passes through doubt. It is news only if it lasts.
	doubtIsNews = 2 * time.Second
)

// A participant is a switch as one of its nodes sees it.
type participant struct {
	proposal *Proposal
	resource Resource
	since    time.Time

	step   Step
	answer *Answer // to that step, once there is one
	// giveUp is when a leader that has said no more is taken to be gone. It does not apply after a vote.
	giveUp time.Time
	voted  bool
	// changesHolds says that a commit would change this node's stored holds.
	changesHolds bool
	// revision is set while a register may yet give this node the verdict. The leader's own part leaves that to the leader.
	revision       string
	proposingAbort bool

	verdict        Decision
	placed, stored bool
	toldNews       bool
}

var stepOrder = []Step{"", StepCall, StepCheck, StepPrepare}

func (n *Node) participant(id string) *participant {
	if at := slices.IndexFunc(n.participants, func(p *participant) bool { return p.proposal.ID == id }); at >= 0 {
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
	p.step, p.answer, p.voted = StepPrepare, &Answer{}, true
	n.noteRevision(p, vote.Revision)
	p.resource.Resume(vote.Reserved)
	n.send(p.proposal.Leader, Message{Step: StepAsk, ID: p.proposal.ID})
}

func (n *Node) noteRevision(p *participant, revision string) {
	if p.proposal.Leader != n.name {
		p.revision = revision
	}
}

func (n *Node) attend(leader string, m Message) {
	p := n.participant(m.ID)
	if p == nil && m.Step == StepCall && n.records.outcome(m.ID) == Undecided {
		p = n.join(new(*m.Proposal))
	}
	if p == nil || p.verdict != Undecided {
		n.reply(leader, m, Refuse(api.CodeRestarted, "nicd has restarted, or has given the switch up"))
		return
	}
	switch ahead := slices.Index(stepOrder, m.Step) - slices.Index(stepOrder, p.step); {
	case ahead == 0 && p.answer != nil:
		n.reply(leader, m, *p.answer)
	case ahead == 1 && (p.step == "" || p.answer != nil && p.answer.Refusal == nil):
		n.take(p, m, func(answer Answer) {
			if p.verdict == Undecided {
				p.answer = &answer
				n.reply(leader, m, answer)
			}
		})
	}
}

func (n *Node) take(p *participant, m Message, answer func(Answer)) {
	deadline := n.queue.Now().Add(m.Budget)
	p.step, p.answer, p.giveUp = m.Step, nil, deadline.Add(replyTimeout)
	switch m.Step {
	case StepCall:
		p.resource.Call(deadline, answer)
	case StepCheck:
		*p.proposal = *m.Proposal // less the nodes that were found to be down
		if refusal := n.conflict(p); refusal != nil {
			answer(Answer{Refusal: refusal})
			return
		}
		p.resource.Check(deadline, func(checked Answer) {
			p.changesHolds = checked.Changes && !p.proposal.IsPause()
			answer(checked)
		})
	default:
		n.noteRevision(p, m.Revision)
		p.resource.Prepare(deadline, func(vote Answer, reserved []commands.ReservedLink) {
			n.vote(p, vote, reserved, deadline, answer)
		})
	}
}

// conflict refuses a switch while another in its lane has got as far as its check.
func (n *Node) conflict(p *participant) *api.Refusal {
	for _, other := range n.participants {
		passed := other.answer == nil || other.answer.Refusal == nil
		if other == p || other.step == StepCall || !passed || other.proposal.DryRun || other.verdict != Undecided || other.proposal.lockScope() != p.proposal.lockScope() {
			continue
		}
		if other.toldNews && other.revision != "" {
			return api.Refusef(api.CodeInDoubt, "switch %s is in doubt until etcd or its leader, %s, answers", other.proposal.ID, other.proposal.Leader)
		}
		if other.toldNews {
			return api.Refusef(api.CodeInDoubt, `switch %s is in doubt until its leader, %s, answers; if that is gone for good, use "nicd switch --resolve"`,
				other.proposal.ID, other.proposal.Leader)
		}
		return api.Refusef(api.CodeBusy, "switch %s (%s) is under way", other.proposal.ID, other.proposal.Summary)
	}
	return nil
}

// vote stores a yes before it gives it. A node whose holds would stay as they are says yes even if its disk fails,
// since it has nothing to lose in a crash: its links follow the holds of their peers.
func (n *Node) vote(p *participant, vote Answer, reserved []commands.ReservedLink, deadline time.Time, answer func(Answer)) {
	if vote.Refusal != nil || p.verdict != Undecided {
		answer(vote)
		return
	}
	p.voted, p.since = true, n.queue.Now()
	n.records.addVote(Vote{p.proposal, reserved, p.revision})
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

// pollCoordinator asks the leader for the verdict until it is known.
func (n *Node) pollCoordinator(p *participant) {
	n.queue.When(func() bool { return p.verdict != Undecided }, n.queue.Now().Add(askAfter), func() {
		now := n.queue.Now()
		if now.After(p.giveUp) {
			n.withdraw(p, api.Refusef(api.CodeTimeout, "the leader, %s, has fallen silent", p.proposal.Leader))
		}
		if p.verdict != Undecided {
			return
		}
		if p.voted && !p.toldNews && now.Sub(p.since) >= doubtIsNews && now.After(p.giveUp) {
			n.doubt(p)
		}
		if p.toldNews {
			n.proposeAbort(p)
		}
		n.send(p.proposal.Leader, Message{Step: StepAsk, ID: p.proposal.ID})
		n.pollCoordinator(p)
	})
}

func (n *Node) doubt(p *participant) {
	p.toldNews = true
	whom := "its leader, " + p.proposal.Leader + ", until it answers"
	if p.revision != "" {
		whom = "etcd and its leader, " + p.proposal.Leader + ", until either answers"
	}
	n.announcef(api.EventInDoubt, "switch %s (%s) is in doubt: asking %s", p.proposal.ID, p.proposal.Summary, whom)
	n.proposeAbort(p)
}

// unknownToCoordinator handles a leader that knows nothing of a switch. After a vote that means a lost disk, and settles
// nothing. A pause is the exception: its leader need not store it, and a doubt would block every later order.
func (n *Node) unknownToCoordinator(leader, id string) {
	why := api.Refusef(api.CodeRestarted, "the leader, %s, has given the switch up", leader)
	if p := n.participant(id); p != nil && p.proposal.IsPause() && p.revision == "" {
		n.settle(id, Abort, why, func(Answer) {})
	} else if p != nil {
		n.withdraw(p, why)
	}
}

// withdraw aborts a switch on this node alone, which is safe until it has voted yes.
func (n *Node) withdraw(p *participant, why *api.Refusal) {
	switch {
	case !p.voted:
		n.settle(p.proposal.ID, Abort, why, func(Answer) {})
	case why.Code != api.CodeTimeout && !p.toldNews && p.verdict == Undecided:
		n.doubt(p)
	}
}

// settle applies a verdict, unless another came first, and calls done with the one that stands.
func (n *Node) settle(id string, verdict Decision, why *api.Refusal, done func(Answer)) {
	p := n.participant(id)
	if p == nil {
		done(Answer{Decision: n.records.outcome(id)})
		return
	}
	n.queue.When(func() bool { return p.placed }, schedule.Forever, func() { done(Answer{Decision: p.verdict, Storing: !p.stored}) })
	if p.verdict != Undecided {
		return
	}
	if p.verdict, p.stored = Abort, !p.voted; p.voted {
		p.verdict = verdict
		n.logDecision(p, why)
		n.records.closeVote(id, verdict)
		n.records.remember(historyEntryOf(p.proposal.heading(), verdict, why))
	}
	p.resource.Settle(p.verdict, why, func() { p.placed = true })
	if p.voted {
		n.saveForSure(func() { p.stored = true })
	}
	n.queue.When(func() bool { return p.stored && p.placed }, schedule.Forever, func() {
		n.participants = slices.DeleteFunc(n.participants, func(other *participant) bool { return other == p })
	})
}

func (n *Node) logDecision(p *participant, why *api.Refusal) {
	if id := p.proposal.ID; p.verdict == Commit {
		n.announcef(api.EventSwitched, "switch %s is done: %s", id, p.proposal.Summary)
	} else if p.proposal.Leader != n.name || p.toldNews {
		n.announcef(api.EventRefused, "switch %s (%s) is rolled back%s", id, p.proposal.Summary, because(why))
	}
}

func because(why *api.Refusal) string {
	if why == nil {
		return ""
	}
	return ": " + why.Message
}

// Switches lists those that this node has a part in, and that may change something.
func (n *Node) Switches() []api.Switch {
	switches := []api.Switch{}
	for _, p := range n.participants {
		s := api.Switch{ID: p.proposal.ID, Leader: p.proposal.Leader, State: api.SwitchPreparing, Summary: p.proposal.Summary, Since: p.since}
		if p.voted {
			s.State = api.SwitchInDoubt
		}
		if p.verdict == Undecided && !p.proposal.DryRun {
			switches = append(switches, s)
		}
	}
	return switches
}

// Busy reports whether this node leads a switch, or has a part in one.
func (n *Node) Busy() bool { return len(n.leading)+len(n.participants) > 0 }
