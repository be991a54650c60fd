package commit

import (
	"errors"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/schedule"
)

const (
	saveAgainAfter = time.Second
	// Nodes in doubt ask by themselves. Reminding them only lets the leader forget the switch.
	remindAfter = 5 * time.Second
	// diskPatience is how long a node waits for a write that it can do without.
	diskPatience = 500 * time.Millisecond
)

var errSlowDisk = errors.New("the disk is too slow")

// decide stores a verdict, and only then tells it. A commit takes as many tries as it must, unless it is a pause's.
// An abort can do without, since the undecided record that is on disk comes to the same after a restart.
func (n *Node) decide(d CoordinatorRecord, told func(d CoordinatorRecord, unconfirmed []string)) {
	n.leading[d.ID] = true
	n.records.putRecord(d)
	tell := func() {
		delete(n.leading, d.ID)
		n.recordHistory(d.historyEntry())
		n.announceDecision(d, told)
	}
	if d.Decision == Commit && !d.isPause {
		n.saveForSure(tell)
	} else {
		n.trySave(false, schedule.Forever, func(error) { tell() })
	}
}

// trySave calls then once the records are stored, or have failed to be by a deadline. If the write is not needed, the
// wait is short and then gets no error.
func (n *Node) trySave(needed bool, deadline time.Time, then func(error)) {
	if !needed {
		deadline = schedule.Earliest(deadline, n.queue.Now().Add(diskPatience))
	}
	isOver, result := false, errSlowDisk
	n.host.Save(func(err error) { isOver, result = true, err })
	n.queue.When(func() bool { return isOver }, deadline, func() {
		if !needed {
			result = nil
		}
		then(result)
	})
}

func (n *Node) saveForSure(then func()) {
	n.host.Save(func(err error) {
		if err != nil {
			n.queue.After(saveAgainAfter, func() { n.saveForSure(then) })
			return
		}
		then()
	})
}

func (n *Node) announceDecision(d CoordinatorRecord, told func(CoordinatorRecord, []string)) {
	// A node that is gone for good will never confirm the verdict.
	known := slices.DeleteFunc(slices.Clone(d.Unconfirmed), func(node string) bool { return !n.host.Knows(node) })
	n.broadcastDecision(d.ID, d.Decision, d.Refusal, known, func(p *round) {
		d.Unconfirmed = slices.DeleteFunc(slices.Clone(p.nodes), func(node string) bool { return p.answers[node].Refusal == nil && !p.answers[node].Storing })
		n.records.putRecord(d) // this reaches the disk with the next save, and can be found out again
		if told(d, p.refusers()); len(d.Unconfirmed) > 0 {
			n.queue.After(remindAfter, func() { n.announceDecision(d, func(CoordinatorRecord, []string) {}) })
		}
	})
}

func (n *Node) broadcastDecision(id string, verdict Decision, why *api.Refusal, nodes []string, then func(*round)) {
	p := &round{request: Message{Step: StepSettle, ID: id, Decision: verdict, Refusal: why}, nodes: nodes, deadline: n.queue.Now().Add(replyTimeout)}
	n.run(p, func() {
		for _, node := range nodes {
			if theirs := p.answers[node].Decision; theirs != Undecided && theirs != verdict {
				n.announcef(api.EventSplit, `switch %s ended in %s here, but was resolved as %s on %s: check "nicd holds", and repeat or undo it`,
					id, verdict, theirs, node)
			}
		}
		then(p)
	})
}

func (n *Node) tellDecision(node string, ask Message) {
	switch d, known := n.records.record(ask.ID); {
	case n.leading[ask.ID]:
	case known:
		n.send(node, Message{Step: StepSettle, ID: d.ID, Decision: d.Decision, Refusal: d.Refusal})
	default:
		n.reply(node, ask, Answer{})
	}
}
