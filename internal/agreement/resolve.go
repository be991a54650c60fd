package agreement

import (
	"slices"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/text"
)

func (n *Node) list(nodes []string, then func(*poll)) {
	p := &poll{request: Message{Step: StepList, ID: n.newID()}, nodes: nodes, deadline: n.queue.Now().Add(promptly)}
	n.run(p, func() { then(p) })
}

// Holds gathers the nodes' holds.
func (n *Node) Holds(nodes []string, done func(api.Holds)) {
	n.list(nodes, func(p *poll) { done(p.holds()) })
}

// holds gives a group's holds once, although each of its nodes has them.
func (p *poll) holds() api.Holds {
	all := api.Holds{Holds: []api.Hold{}, Pauses: []api.Hold{}, Unreachable: p.refusers()}
	seen := map[api.Hold]bool{}
	for _, node := range p.nodes {
		for _, h := range p.answers[node].Holds {
			if key := (api.Hold{Address: h.Address, Owner: h.Owner}); !h.Address.IsValid() {
				all.Pauses = append(all.Pauses, h)
			} else if !seen[key] {
				seen[key], all.Holds = true, append(all.Holds, h)
			}
		}
	}
	return all
}

func (n *Node) doubts() (doubts []*Proposal) {
	for _, vote := range n.records.Votes {
		doubts = append(doubts, vote.Proposal)
	}
	return doubts
}

// testify says what this node knows of a verdict. A node that has not voted will now never do so.
func (n *Node) testify(id string) Answer {
	if n.leading[id] {
		return Refuse(api.CodeBusy, "it still leads switch %s", id)
	}
	if p := n.part(id); p != nil && !p.voted {
		n.settle(id, Abort, resolvedByHand, func(Answer) {})
	}
	if verdict := n.records.outcome(id); verdict != Undecided {
		return Answer{Verdict: verdict}
	}
	d, _ := n.records.decision(id)
	return Answer{Verdict: d.Verdict}
}

var resolvedByHand = api.Refusef(api.CodeNodeDown, "an operator resolved it in its leader's stead")

// Resolve settles the switches that any of the nodes is in doubt about, taking leaders that do not answer to be gone for good.
// It follows a verdict that any node knows, and otherwise aborts.
func (n *Node) Resolve(nodes []string, skipDown bool, done func([]api.Resolution, *api.Refusal)) {
	n.list(nodes, func(p *poll) {
		var doubts []*Proposal
		for _, node := range nodes {
			for _, doubt := range p.answers[node].Doubts {
				if !slices.ContainsFunc(doubts, func(other *Proposal) bool { return other.ID == doubt.ID }) {
					doubts = append(doubts, doubt)
				}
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
	p := &poll{request: Message{Step: StepInquire, ID: doubt.ID}, nodes: witnesses, deadline: n.queue.Now().Add(promptly)}
	n.run(p, func() {
		verdict, refusal := judge(p, doubt, skipDown)
		if refusal != nil {
			done(resolved, refusal)
			return
		}
		n.spread(doubt.ID, verdict, resolvedByHand, doubt.Nodes, func(p *poll) {
			n.resolveEach(doubts[1:], skipDown, append(resolved, api.Resolution{ID: doubt.ID, Verdict: string(verdict), Unconfirmed: p.refusers()}), done)
		})
	})
}

func judge(p *poll, doubt *Proposal, skipDown bool) (Verdict, *api.Refusal) {
	for _, node := range p.nodes {
		if verdict := p.answers[node].Verdict; verdict == Commit || verdict == Abort {
			return verdict, nil
		}
	}
	if refusal := p.answers[doubt.Leader].Refusal; refusal != nil && !isDown(refusal) {
		return Undecided, api.Refusef(api.CodeBusy, "%s is up, and still leads switch %s", doubt.Leader, doubt.ID)
	}
	if silent := slices.DeleteFunc(p.refusers(), func(node string) bool { return node == doubt.Leader }); len(silent) > 0 && !skipDown {
		return Undecided, api.Refusef(api.CodeNodeDown, "%s may know the verdict on switch %s, and cannot be asked; --skip-down aborts it regardless",
			text.List(silent), doubt.ID)
	}
	return Abort, nil
}
