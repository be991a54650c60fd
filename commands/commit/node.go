// Package commit makes a switch happen on all of its nodes or on none, by a two-phase commit that follows a call step
// and a check step. The node that was asked is the leader and runs the coordinator; every node runs a participant.
// The decision is written once: to the DecisionStore if the switch has a record there, and otherwise to the leader's
// disk.
//
// The package has no I/O and no clock. docs/switching.md explains the steps, and docs/protocol.md the messages.
package commit

import (
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/support/schedule"
)

// A Host is what the two-phase commit needs of its node.
type Host interface {
	// Join returns the node's local work for a switch.
	Join(*Proposal) Resource
	// Holds lists the node's holds and its pause.
	Holds() []api.Hold
	Pause() hold.PauseOrder
	Brief() api.NodeSummary
	// Knows reports whether a node is in the configuration.
	Knows(node string) bool
	// Save calls then once the present Records and holds are on disk, or the write has failed.
	Save(then func(error))
	Send(node string, message Message)
	Announce(kind api.EventType, message string)
}

// A Resource is one node's work for one switch. Each method calls its function once, by the deadline.
// Settle may come at any time, and cuts the others short.
type Resource interface {
	// Call answers whether this node can take part. For a group's switch, it waits for the calls of this node's ranks.
	Call(deadline time.Time, answer func(Answer))
	// Check proves the new paths, and moves no link.
	Check(deadline time.Time, answer func(Answer))
	// Prepare moves the links provisionally. It answers with this node's vote, and the paths that a rollback restores.
	Prepare(deadline time.Time, answer func(Answer, []commands.ReservedLink))
	// Resume puts back the state in which an earlier daemon voted yes.
	Resume([]commands.ReservedLink)
	// Settle changes the holds before it returns. It calls done once the links are in place and any change is stored.
	Settle(decision Decision, why *api.Refusal, done func())
}

// A Node leads the switches that it is asked for, and takes part in those that other nodes lead.
// Its methods must be called from work that the queue runs.
type Node struct {
	name    string
	host    Host
	queue   *schedule.Queue
	records *Records
	store   DecisionStore // nil if there is none
	// salt keeps this run's ids distinct from any that an earlier run used but did not store.
	salt uint32

	leading map[string]bool
	// lost has the switches in leading that the store has no record of.
	lost         map[string]bool
	rounds       []*round
	participants []*participant
}

// NewNode returns a node that resumes the switches that the records show as unfinished.
func NewNode(name string, host Host, queue *schedule.Queue, records *Records, store DecisionStore, salt uint32) *Node {
	n := &Node{
		name: name, host: host, queue: queue, records: records, store: store, salt: salt,
		leading: map[string]bool{}, lost: map[string]bool{},
	}
	for _, vote := range records.Votes {
		n.resume(vote)
	}
	for _, rec := range records.Decisions {
		if len(rec.Unconfirmed) > 0 {
			n.resumeLeading(rec)
		}
	}
	return n
}

// SetStore replaces the decision store. Nil means none.
func (n *Node) SetStore(store DecisionStore) { n.store = store }

func (n *Node) resumeLeading(rec CoordinatorRecord) {
	if rec.Decision == Undecided {
		rec.Refusal = api.Refusef(api.CodeRestarted, "nicd on %s stopped before it gave a verdict", n.name)
		if rec.StoreID != "" {
			n.proposeDecision(rec, n.queue.Now(), ignoreAnnounced)
			return
		}
		rec.Decision = Abort
	}
	// A record that was read back may not have been synced, so store it again before announcing it.
	n.decide(rec, ignoreAnnounced)
}

// Receive takes a valid message from a node, which may be this one.
func (n *Node) Receive(from string, m Message) {
	switch {
	case m.Answer != nil && m.Step == StepAsk:
		n.unknownToCoordinator(from, m.ID)
	case m.Answer != nil:
		for _, r := range n.rounds {
			if r.request.ID == m.ID && r.request.Step == m.Step {
				r.note(from, *m.Answer)
			}
		}
	case m.Step == StepCall || m.Step == StepCheck || m.Step == StepPrepare:
		n.handleStep(from, m)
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
	for _, r := range n.rounds {
		r.note(node, Refuse(api.CodeNodeDown, "%s", why))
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
