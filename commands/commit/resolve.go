package commit

import (
	"slices"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
)

func (n *Node) doubts() (doubts []*Proposal) {
	for _, vote := range n.records.Votes {
		doubts = append(doubts, vote.Proposal)
	}
	return doubts
}

// answerInquiry says what this node knows of a verdict. A node that has not voted will now never do so,
// and one that the register may yet enlighten says nothing.
func (n *Node) answerInquiry(id string) Answer {
	if n.leading[id] && !n.lost[id] {
		return Refuse(api.CodeBusy, "still leads switch %s", id)
	}
	switch p := n.participant(id); {
	case p == nil || p.verdict != Undecided:
	case !p.voted:
		n.settle(id, Abort, resolvedByHand, func(Answer) {})
	case p.revision != "":
		n.proposeAbort(p)
		return Refuse(api.CodeEtcd, "awaits etcd's verdict on switch %s", id)
	}
	if verdict := n.records.outcome(id); verdict != Undecided {
		return Answer{Decision: verdict}
	}
	d, _ := n.records.record(id)
	return Answer{Decision: d.Decision}
}

var resolvedByHand = api.Refusef(api.CodeNodeDown, "an operator resolved it in its leader's stead")

// Resolve settles the switches that any of the nodes is in doubt about, taking leaders that do not answer to be gone for good.
// It follows a verdict that any node knows, and otherwise aborts.
func (n *Node) Resolve(nodes []string, skipDown bool, done func([]api.Resolution, *api.Refusal)) {
	n.queryAll(StepList, nodes, func(p *round) {
		var doubts []*Proposal
		for _, node := range nodes {
			for _, doubt := range p.answers[node].Doubts {
				if !slices.ContainsFunc(doubts, func(other *Proposal) bool { return other.ID == doubt.ID }) {
					doubts = append(doubts, new(*doubt))
				}
			}
		}
		for _, doubt := range doubts {
			if doubt.Nodes == nil {
				doubt.Nodes = nodes
			}
		}
		n.resolveEach(doubts, skipDown, []api.Resolution{}, done)
	})
}

func (n *Node) resolveEach(doubts []*Proposal, skipDown bool, resolved []api.Resolution, done func([]api.Resolution, *api.Refusal)) {
	if len(doubts) == 0 {
		done(resolved, nil)
		return
	}
	doubt := doubts[0]
	witnesses := append(slices.DeleteFunc(slices.Clone(doubt.Nodes), func(node string) bool { return node == doubt.Leader }), doubt.Leader)
	p := &round{request: Message{Step: StepInquire, ID: doubt.ID}, nodes: witnesses, deadline: n.queue.Now().Add(replyTimeout)}
	n.run(p, func() {
		verdict, refusal := judge(p, doubt, skipDown)
		if refusal != nil {
			done(resolved, refusal)
			return
		}
		n.broadcastDecision(doubt.ID, verdict, resolvedByHand, doubt.Nodes, func(p *round) {
			n.resolveEach(doubts[1:], skipDown, append(resolved, api.Resolution{ID: doubt.ID, Verdict: string(verdict), Unconfirmed: p.refusers()}), done)
		})
	})
}

func (p *round) knownDecision() Decision {
	for _, node := range p.nodes {
		if verdict := p.answers[node].Decision; verdict == Commit || verdict == Abort {
			return verdict
		}
	}
	return Undecided
}

func judge(p *round, doubt *Proposal, skipDown bool) (Decision, *api.Refusal) {
	if verdict := p.knownDecision(); verdict != Undecided {
		return verdict, nil
	}
	for _, node := range p.refusers() {
		if refusal := p.answers[node].Refusal; !isDown(refusal) {
			return Undecided, api.Refusef(refusal.Code, "%s is up, and %s", node, refusal.Message)
		}
	}
	if silent := slices.DeleteFunc(p.refusers(), func(node string) bool { return node == doubt.Leader }); len(silent) > 0 && !skipDown {
		return Undecided, api.Refusef(api.CodeNodeDown, "%s may know the verdict on switch %s, and cannot be asked; --skip-down aborts it regardless",
			text.List(silent), doubt.ID)
	}
	return Abort, nil
}
