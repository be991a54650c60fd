package commit

import (
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/support/text"
)

func (n *Node) answerQuestion(m Message) Answer {
	switch m.Step {
	case StepInquire:
		return n.answerInquiry(m.ID)
	case StepList:
		return Answer{Holds: n.host.Holds(), Doubts: n.doubts()}
	case StepHistory:
		return Answer{History: n.records.History}
	case StepPause:
		return Answer{Pause: n.host.Pause()}
	case StepBrief:
		return Answer{Brief: new(n.host.Brief())}
	default:
		return Refuse(api.CodeBadRequest, "this nicd does not know the step %.40q", m.Step)
	}
}

func (n *Node) queryAll(step Step, nodes []string, then func(*round)) {
	r := n.newRound(Message{Step: step, ID: n.newID()}, nodes)
	n.run(r, func() { then(r) })
}

// Holds gathers the nodes' holds.
func (n *Node) Holds(nodes []string, done func(api.Holds)) {
	n.queryAll(StepList, nodes, func(r *round) { done(r.holds()) })
}

func (r *round) holds() api.Holds {
	all := api.Holds{Holds: []api.Hold{}, Pauses: []api.Hold{}, Unreachable: r.refusers()}
	var listed []api.Hold
	for _, node := range r.nodes {
		listed = append(listed, r.answers[node].Holds...)
	}
	all.Add(listed)
	return all
}

// Pause asks a node for its latest pause or resume. The order is zero if the node does not say.
func (n *Node) Pause(node string, done func(hold.PauseOrder)) {
	n.queryAll(StepPause, []string{node}, func(r *round) { done(r.answers[node].Pause) })
}

// History gathers the nodes' histories. The caller merges them, because that is too slow for the queue's work.
func (n *Node) History(nodes []string, done func(api.History)) {
	n.queryAll(StepHistory, nodes, func(r *round) {
		var history api.History
		for _, node := range nodes {
			history.Switches = append(history.Switches, r.answers[node].History...)
		}
		if r.refused {
			history.Gaps = []string{"no answer from " + text.List(r.refusers())}
		}
		done(history)
	})
}

// Briefs gathers the nodes' summaries.
func (n *Node) Briefs(nodes []string, done func([]api.NodeSummary)) {
	n.queryAll(StepBrief, nodes, func(r *round) {
		summaries := make([]api.NodeSummary, len(nodes))
		for i, node := range nodes {
			if answer := r.answers[node]; answer.Brief != nil {
				summaries[i] = *answer.Brief
			} else if answer.Refusal != nil {
				summaries[i] = api.NodeSummary{State: api.NodeUnreachable, Reason: answer.Refusal.Message}
			}
			summaries[i].Node = node
		}
		done(summaries)
	})
}
