// Package agreement makes a switch happen on all of its nodes or on none. It is a two-phase
// commit with a roll call and a rehearsal before it, led by whichever node was asked. The verdict is
// written once: on the leader's disk or, if there is one, in a Register.
// It has no I/O and no clock. docs/switching.md tells the story, and docs/protocol.md has the messages.
package commit

import (
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/schedule"
)

// A Host is the node that an agreement runs on.
type Host interface {
	// Join begins the node's share in a switch.
	Join(*Proposal) Resource
	// Holds lists the node's holds and its pause.
	Holds() []api.Hold
	Brief() api.NodeSummary
	// Knows reports whether a node is in the configuration.
	Knows(node string) bool
	// Save calls then once the Records and the holds, as they are now, are on disk or have failed to get there.
	Save(then func(error))
	Send(node string, message Message)
	Announce(kind api.EventType, message string)
}

// A Resource is one node's work for one switch. Each method calls its function once, by the deadline.
// Settle may come at any time, and cuts the others short.
type Resource interface {
	Call(deadline time.Time, answer func(Answer))
	Check(deadline time.Time, answer func(Answer))
	Prepare(deadline time.Time, answer func(Answer, []commands.ReservedLink))
	// Resume puts back the state in which an earlier daemon voted yes.
	Resume([]commands.ReservedLink)
	// Settle changes the holds before it returns, and calls done once the links are in place and any change is stored.
	Settle(verdict Decision, why *api.Refusal, done func())
}

// A Node leads the switches that it is asked for, and takes part in others'.
// Its methods are called from the queue's work.
type Node struct {
	name    string
	host    Host
	queue   *schedule.Queue
	records *Records
	store   DecisionStore // nil if there is none
	// salt keeps this run's ids apart from those that a crash kept off the disk.
	salt uint32

	leading map[string]bool
	// lost are those of them that the register has no record of.
	lost         map[string]bool
	rounds       []*round
	participants []*participant
}

// NewNode takes up the switches that the records show as unfinished.
func NewNode(name string, host Host, queue *schedule.Queue, records *Records, store DecisionStore, salt uint32) *Node {
	n := &Node{name: name, host: host, queue: queue, records: records, store: store, salt: salt, leading: map[string]bool{}, lost: map[string]bool{}}
	for _, vote := range records.Votes {
		n.resume(vote)
	}
	for _, d := range records.Decisions {
		if len(d.Unconfirmed) > 0 {
			n.resumeLeading(d)
		}
	}
	return n
}

// SetStore gives the node another register, or nil for none.
func (n *Node) SetStore(store DecisionStore) { n.store = store }

func (n *Node) resumeLeading(d CoordinatorRecord) {
	told := func(CoordinatorRecord, []string) {}
	if d.Decision == Undecided {
		if d.Refusal = api.Refusef(api.CodeRestarted, "nicd on %s stopped before it gave a verdict", n.name); d.Revision != "" {
			n.proposeDecision(d, n.queue.Now(), told)
			return
		}
		d.Decision = Abort
	}
	// What was read may never have reached the disk itself, so it is stored again before it is told.
	n.decide(d, told)
}

// Receive takes a valid message from a node, which may be this one.
func (n *Node) Receive(from string, m Message) {
	switch {
	case m.Answer != nil && m.Step == StepAsk:
		n.unknownToCoordinator(from, m.ID)
	case m.Answer != nil:
		for _, p := range n.rounds {
			if p.request.ID == m.ID && p.request.Step == m.Step {
				p.note(from, *m.Answer)
			}
		}
	case m.Step == StepCall || m.Step == StepCheck || m.Step == StepPrepare:
		n.attend(from, m)
	case m.Step == StepSettle:
		n.settle(m.ID, m.Decision, m.Refusal, func(answer Answer) { n.reply(from, m, answer) })
	case m.Step == StepAsk:
		n.tellDecision(from, m)
	default:
		n.reply(from, m, n.answerQuestion(m))
	}
}

// Unreachable reports that a message could not be sent to a node.
func (n *Node) Unreachable(node, why string) {
	for _, p := range n.rounds {
		p.note(node, Refuse(api.CodeNodeDown, "%s", why))
	}
	for _, p := range slices.Clone(n.participants) {
		if p.proposal.Leader == node {
			n.withdraw(p, api.Refusef(api.CodeNodeDown, "the leader, %s, is down: %s", node, why))
		}
	}
}

func (n *Node) send(node string, m Message) {
	if node == n.name {
		n.queue.Soon(func() { n.Receive(node, m) })
	} else {
		n.host.Send(node, m)
	}
}

func (n *Node) reply(node string, request Message, answer Answer) {
	n.send(node, Message{Step: request.Step, ID: request.ID, Answer: &answer})
}

func (n *Node) newID() string {
	n.records.Number++
	return fmt.Sprintf("%s/%d-%08x", n.name, n.records.Number, n.salt)
}

func (n *Node) announcef(kind api.EventType, format string, args ...any) {
	n.host.Announce(kind, fmt.Sprintf(format, args...))
}
