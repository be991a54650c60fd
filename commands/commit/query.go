package commit

import (
	"github.com/nicd/nicd/internal/api"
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
	case StepBrief:
		return Answer{Brief: new(n.host.Brief())}
	default:
		return Refuse(api.CodeBadRequest, "this nicd does not know the step %.40q", m.Step)
	}
}

func (n *Node) queryAll(step Step, nodes []string, then func(*round)) {
	p := &round{request: Message{Step: step, ID: n.newID()}, nodes: nodes, deadline: n.queue.Now().Add(replyTimeout)}
	n.run(p, func() { then(p) })
}

// Holds gathers the nodes' holds.
func (n *Node) Holds(nodes []string, done func(api.Holds)) {
	n.queryAll(StepList, nodes, func(p *round) { done(p.holds()) })
}

func (p *round) holds() api.Holds {
	all := api.Holds{Holds: []api.Hold{}, Pauses: []api.Hold{}, Unreachable: p.refusers()}
	var listed []api.Hold
	for _, node := range p.nodes {
		listed = append(listed, p.answers[node].Holds...)
	}
	all.Add(listed)
	return all
}

// History gathers the nodes' shares, and leaves the merging to its caller, who is in less of a hurry.
func (n *Node) History(nodes []string, done func(api.History)) {
	n.queryAll(StepHistory, nodes, func(p *round) {
		var history api.History
		for _, node := range nodes {
			history.Switches = append(history.Switches, p.answers[node].History...)
		}
		if p.refused {
			history.Gaps = []string{"no answer from " + text.List(p.refusers())}
		}
		done(history)
	})
}

// Briefs gathers the nodes' views.
func (n *Node) Briefs(nodes []string, done func([]api.NodeSummary)) {
	n.queryAll(StepBrief, nodes, func(p *round) {
		briefs := make([]api.NodeSummary, len(nodes))
		for i, node := range nodes {
			if answer := p.answers[node]; answer.Brief != nil {
				briefs[i] = *answer.Brief
			} else if answer.Refusal != nil {
				briefs[i] = api.NodeSummary{State: api.NodeUnreachable, Reason: answer.Refusal.Message}
			}
			briefs[i].Node = node
		}
		done(briefs)
	})
}
