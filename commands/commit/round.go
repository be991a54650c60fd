package commit

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/schedule"
)

const (
	// resendAfter can be long, because messages are lost only with their connection.
	resendAfter = 500 * time.Millisecond
	// replyTimeout is how long a node has to answer a simple question before it counts as down.
	replyTimeout = 2 * time.Second
)

// A round sends one request to some nodes, and repeats it until each has answered.
type round struct {
	request  Message
	nodes    []string
	deadline time.Time
	// failFast ends the round at the first refusal.
	failFast bool

	answers map[string]Answer
	awaited map[string]bool
	refused bool
}

// newRound returns a round for a simple question.
func (n *Node) newRound(request Message, nodes []string) *round {
	return &round{request: request, nodes: nodes, deadline: n.queue.Now().Add(replyTimeout)}
}

func (r *round) note(node string, answer Answer) {
	if !r.awaited[node] {
		return
	}
	if answer.Refusal != nil {
		refusal := *answer.Refusal
		refusal.Node = node
		answer.Refusal = &refusal
		r.refused = true
	}
	delete(r.awaited, node)
	r.answers[node] = answer
}

// cutShort ends the round with a refusal in the name of every node that has yet to answer.
func (r *round) cutShort(refusal *api.Refusal) {
	for _, node := range r.nodes {
		r.note(node, Answer{Refusal: refusal})
	}
}

func (r *round) over() bool { return len(r.awaited) == 0 || r.failFast && r.refused }

// run starts a round, and calls then at its end. A node that is silent at the deadline counts as having refused.
func (n *Node) run(r *round, then func()) {
	r.answers, r.awaited = map[string]Answer{}, map[string]bool{}
	for _, node := range r.nodes {
		r.awaited[node] = true
	}
	n.rounds = append(n.rounds, r)
	n.continueRound(r, then)
}

func (n *Node) continueRound(r *round, then func()) {
	now := n.queue.Now()
	if !r.over() && now.Before(r.deadline) {
		// Give the receiver less time than is left, so that its refusal, which names a cause, arrives in time.
		left := r.deadline.Sub(now)
		r.request.Budget = left - min(left/10, time.Second)
		for _, node := range r.nodes {
			if r.awaited[node] {
				n.send(node, r.request)
			}
		}
		n.queue.When(r.over, schedule.Earliest(r.deadline, now.Add(resendAfter)), func() { n.continueRound(r, then) })
		return
	}
	if !r.over() {
		r.cutShort(api.Refusef(api.CodeTimeout, "nicd does not answer"))
	}
	n.rounds = slices.DeleteFunc(n.rounds, func(other *round) bool { return other == r })
	then()
}

// refusers returns the nodes that refused or were silent.
func (r *round) refusers() []string {
	return slices.DeleteFunc(slices.Clone(r.nodes), func(node string) bool { return r.answers[node].Refusal == nil })
}

// refusal returns the most telling refusal, or nil. A timeout comes last, since one node's fault can time others out.
func (r *round) refusal() *api.Refusal {
	var best *api.Refusal
	for _, node := range r.refusers() {
		refusal := r.answers[node].Refusal
		if best == nil || best.Code == api.CodeTimeout && refusal.Code != api.CodeTimeout {
			best = refusal
		}
	}
	if best == nil {
		return nil
	}
	named := *best
	named.Message = "node " + best.Node + ": " + best.Message
	return &named
}
