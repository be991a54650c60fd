package agreement

import (
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/schedule"
)

const (
	askAfter = 500 * time.Millisecond
	// Every switch passes through doubt. It is news only if it lasts.
	doubtIsNews = 2 * time.Second
)

// A part is a switch as one of its nodes sees it.
type part struct {
	proposal *Proposal
	share    Share
	since    time.Time

	step   Step
	answer *Answer // to that step, once there is one
	// giveUp is when a leader that has said no more is taken to be gone. It does not apply after a vote.
	giveUp time.Time
	voted  bool
	// changesHolds says that a commit would change this node's stored holds.
	changesHolds bool
	// stamp is set while a register may yet give this node the verdict. The leader's own part leaves that to the leader.
	stamp     string
	appealing bool

	verdict        Verdict
	placed, stored bool
	toldNews       bool
}

var stepOrder = []Step{"", StepCall, StepCheck, StepPrepare}

func (n *Node) part(id string) *part {
	if at := slices.IndexFunc(n.parts, func(p *part) bool { return p.proposal.ID == id }); at >= 0 {
		return n.parts[at]
	}
	return nil
}

func (n *Node) join(proposal *Proposal) *part {
	p := &part{proposal: proposal, share: n.site.Join(proposal), since: n.queue.Now()}
	n.parts = append(n.parts, p)
	n.pester(p)
	return p
}

func (n *Node) resume(vote Vote) {
	p := n.join(vote.Proposal)
	p.step, p.answer, p.voted = StepPrepare, &Answer{}, true
	n.noteStamp(p, vote.Stamp)
	p.share.Resume(vote.Reserved)
	n.send(p.proposal.Leader, Message{Step: StepAsk, ID: p.proposal.ID})
}

func (n *Node) noteStamp(p *part, stamp string) {
	if p.proposal.Leader != n.name {
		p.stamp = stamp
	}
}

func (n *Node) attend(leader string, m Message) {
	p := n.part(m.ID)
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

func (n *Node) take(p *part, m Message, answer func(Answer)) {
	deadline := n.queue.Now().Add(m.Budget)
	p.step, p.answer, p.giveUp = m.Step, nil, deadline.Add(promptly)
	switch m.Step {
	case StepCall:
		p.share.Call(deadline, answer)
	case StepCheck:
		*p.proposal = *m.Proposal // less the nodes that were found to be down
		if refusal := n.rival(p); refusal != nil {
			answer(Answer{Refusal: refusal})
			return
		}
		p.share.Check(deadline, func(checked Answer) {
			p.changesHolds = checked.Changes && !p.proposal.IsPause()
			answer(checked)
		})
	default:
		n.noteStamp(p, m.Stamp)
		p.share.Prepare(deadline, func(vote Answer, reserved []commands.ReservedLink) {
			n.vote(p, vote, reserved, deadline, answer)
		})
	}
}

// rival refuses a switch while another in its lane has got as far as its check.
func (n *Node) rival(p *part) *api.Refusal {
	for _, other := range n.parts {
		passed := other.answer == nil || other.answer.Refusal == nil
		if other == p || other.step == StepCall || !passed || other.proposal.DryRun || other.verdict != Undecided || other.proposal.lane() != p.proposal.lane() {
			continue
		}
		if other.toldNews && other.stamp != "" {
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
func (n *Node) vote(p *part, vote Answer, reserved []commands.ReservedLink, deadline time.Time, answer func(Answer)) {
	if vote.Refusal != nil || p.verdict != Undecided {
		answer(vote)
		return
	}
	p.voted, p.since = true, n.queue.Now()
	n.records.addVote(Vote{p.proposal, reserved, p.stamp})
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

// pester asks the leader for the verdict until it is known.
func (n *Node) pester(p *part) {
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
			n.appeal(p)
		}
		n.send(p.proposal.Leader, Message{Step: StepAsk, ID: p.proposal.ID})
		n.pester(p)
	})
}

func (n *Node) doubt(p *part) {
	p.toldNews = true
	whom := "its leader, " + p.proposal.Leader + ", until it answers"
	if p.stamp != "" {
		whom = "etcd and its leader, " + p.proposal.Leader + ", until either answers"
	}
	n.announcef(api.EventInDoubt, "switch %s (%s) is in doubt: asking %s", p.proposal.ID, p.proposal.Summary, whom)
	n.appeal(p)
}

// disowned handles a leader that knows nothing of a switch. After a vote that means a lost disk, and settles
// nothing. A pause is the exception: its leader need not store it, and a doubt would block every later order.
func (n *Node) disowned(leader, id string) {
	why := api.Refusef(api.CodeRestarted, "the leader, %s, has given the switch up", leader)
	if p := n.part(id); p != nil && p.proposal.IsPause() && p.stamp == "" {
		n.settle(id, Abort, why, func(Answer) {})
	} else if p != nil {
		n.withdraw(p, why)
	}
}

// withdraw aborts a switch on this node alone, which is safe until it has voted yes.
func (n *Node) withdraw(p *part, why *api.Refusal) {
	switch {
	case !p.voted:
		n.settle(p.proposal.ID, Abort, why, func(Answer) {})
	case why.Code != api.CodeTimeout && !p.toldNews && p.verdict == Undecided:
		n.doubt(p)
	}
}

// settle applies a verdict, unless another came first, and calls done with the one that stands.
func (n *Node) settle(id string, verdict Verdict, why *api.Refusal, done func(Answer)) {
	p := n.part(id)
	if p == nil {
		done(Answer{Verdict: n.records.outcome(id)})
		return
	}
	n.queue.When(func() bool { return p.placed }, schedule.Forever, func() { done(Answer{Verdict: p.verdict, Storing: !p.stored}) })
	if p.verdict != Undecided {
		return
	}
	if p.verdict, p.stored = Abort, !p.voted; p.voted {
		p.verdict = verdict
		n.announceVerdict(p, why)
		n.records.closeVote(id, verdict)
		n.records.remember(ruled(p.proposal.heading(), verdict, why))
	}
	p.share.Settle(p.verdict, why, func() { p.placed = true })
	if p.voted {
		n.saveForSure(func() { p.stored = true })
	}
	n.queue.When(func() bool { return p.stored && p.placed }, schedule.Forever, func() {
		n.parts = slices.DeleteFunc(n.parts, func(other *part) bool { return other == p })
	})
}

func (n *Node) announceVerdict(p *part, why *api.Refusal) {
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
	for _, p := range n.parts {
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
func (n *Node) Busy() bool { return len(n.leading)+len(n.parts) > 0 }
