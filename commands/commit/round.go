package commit

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/schedule"
)

const (
	// Messages are lost only with their connection, so repeats can be rare.
	resendAfter = 500 * time.Millisecond
	// A node that does not answer a simple question in this time is down.
	replyTimeout = 2 * time.Second
)

// A round puts one request to some nodes, again and again, until each has answered.
type round struct {
	request  Message
	nodes    []string
	deadline time.Time
	// failFast ends the poll at the first refusal.
	failFast bool

	answers map[string]Answer
	awaited map[string]bool
	refused bool
}

func (p *round) note(node string, answer Answer) {
	if !p.awaited[node] {
		return
	}
	if answer.Refusal != nil {
		refusal := *answer.Refusal
		refusal.Node = node
		answer.Refusal, p.refused = &refusal, true
	}
	delete(p.awaited, node)
	p.answers[node] = answer
}

// cutShort ends the poll with a refusal in the name of every node that has yet to answer.
func (p *round) cutShort(refusal *api.Refusal) {
	for _, node := range p.nodes {
		p.note(node, Answer{Refusal: refusal})
	}
}

func (p *round) over() bool { return len(p.awaited) == 0 || p.failFast && p.refused }

// run counts a node that is silent at the deadline as one that has refused.
func (n *Node) run(p *round, then func()) {
	p.answers, p.awaited = map[string]Answer{}, map[string]bool{}
	for _, node := range p.nodes {
		p.awaited[node] = true
	}
	n.rounds = append(n.rounds, p)
	n.continueRound(p, then)
}

func (n *Node) continueRound(p *round, then func()) {
	now := n.queue.Now()
	if !p.over() && now.Before(p.deadline) {
		// The answer that names a cause should arrive before the deadline does.
		left := p.deadline.Sub(now)
		p.request.Budget = left - min(left/10, time.Second)
		for _, node := range p.nodes {
			if p.awaited[node] {
				n.send(node, p.request)
			}
		}
		n.queue.When(p.over, schedule.Earliest(p.deadline, now.Add(resendAfter)), func() { n.continueRound(p, then) })
		return
	}
	if !p.over() {
		p.cutShort(api.Refusef(api.CodeTimeout, "nicd does not answer"))
	}
	n.rounds = slices.DeleteFunc(n.rounds, func(other *round) bool { return other == p })
	then()
}

// refusers returns the nodes that refused or were silent.
func (p *round) refusers() []string {
	return slices.DeleteFunc(slices.Clone(p.nodes), func(node string) bool { return p.answers[node].Refusal == nil })
}

// refusal returns the one that explains most, or nil. One node's trouble can make others time out.
func (p *round) refusal() *api.Refusal {
	var best *api.Refusal
	for _, node := range p.refusers() {
		if r := p.answers[node].Refusal; best == nil || best.Code == api.CodeTimeout && r.Code != api.CodeTimeout {
			best = r
		}
	}
	if best == nil {
		return nil
	}
	named := *best
	named.Message = "node " + best.Node + ": " + best.Message
	return &named
}
