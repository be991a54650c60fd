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

// answerInquiry says what this node knows of a decision. A participant that has not voted aborts, so that it never
// will. A participant that may still get the decision from the store refuses to answer.
func (n *Node) answerInquiry(id string) Answer {
	if n.leading[id] && !n.lost[id] {
		return Refuse(api.CodeBusy, "still leads switch %s", id)
	}
	switch p := n.participant(id); {
	case p == nil || p.decision != Undecided:
	case !p.hasVoted():
		n.settle(id, Abort, resolvedByHand, func(Answer) {})
	case p.storeID != "":
		n.proposeAbort(p)
		return Refuse(api.CodeEtcd, "awaits etcd's verdict on switch %s", id)
	}
	if decision := n.records.outcome(id); decision != Undecided {
		return Answer{Decision: decision}
	}
	rec, _ := n.records.record(id)
	return Answer{Decision: rec.Decision}
}

var resolvedByHand = api.Refusef(api.CodeNodeDown, "an operator resolved it in its leader's stead")

// Resolve settles the switches that any of the nodes is in doubt about. A leader that does not answer counts as gone
// for good. Resolve follows a decision that any node knows, and otherwise aborts.
func (n *Node) Resolve(nodes []string, skipDown bool, done func([]api.Resolution, *api.Refusal)) {
	n.queryAll(StepList, nodes, func(r *round) {
		var doubts []*Proposal
		for _, node := range nodes {
			for _, doubt := range r.answers[node].Doubts {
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

func (n *Node) resolveEach(
	doubts []*Proposal, skipDown bool, resolved []api.Resolution, done func([]api.Resolution, *api.Refusal),
) {
	if len(doubts) == 0 {
		done(resolved, nil)
		return
	}
	doubt := doubts[0]
	others := slices.DeleteFunc(slices.Clone(doubt.Nodes), func(node string) bool { return node == doubt.Leader })
	r := n.newRound(Message{Step: StepInquire, ID: doubt.ID}, append(others, doubt.Leader))
	n.run(r, func() {
		decision, refusal := resolveDecision(r, doubt, skipDown)
		if refusal != nil {
			done(resolved, refusal)
			return
		}
		n.broadcastDecision(doubt.ID, decision, resolvedByHand, doubt.Nodes, func(r *round) {
			resolution := api.Resolution{ID: doubt.ID, Verdict: string(decision), Unconfirmed: r.refusers()}
			n.resolveEach(doubts[1:], skipDown, append(resolved, resolution), done)
		})
	})
}

func (r *round) knownDecision() Decision {
	for _, node := range r.nodes {
		if decision := r.answers[node].Decision; decision == Commit || decision == Abort {
			return decision
		}
	}
	return Undecided
}

func resolveDecision(r *round, doubt *Proposal, skipDown bool) (Decision, *api.Refusal) {
	if decision := r.knownDecision(); decision != Undecided {
		return decision, nil
	}
	for _, node := range r.refusers() {
		if refusal := r.answers[node].Refusal; !isDown(refusal) {
			return Undecided, api.Refusef(refusal.Code, "%s is up, and %s", node, refusal.Message)
		}
	}
	silent := slices.DeleteFunc(r.refusers(), func(node string) bool { return node == doubt.Leader })
	if len(silent) > 0 && !skipDown {
		return Undecided, api.Refusef(api.CodeNodeDown,
			"%s may know the verdict on switch %s, and cannot be asked; --skip-down aborts it regardless",
			text.List(silent), doubt.ID)
	}
	return Abort, nil
}
