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
	// remindAfter can be long: nodes in doubt ask by themselves, and a reminder only lets the leader drop its record.
	remindAfter = 5 * time.Second
	// diskPatience is how long a node waits for a write that it can do without.
	diskPatience = 500 * time.Millisecond
)

var errSlowDisk = errors.New("the disk is too slow")

// An announcedFunc is called once a decision has been sent to all nodes, with the nodes that did not confirm it.
type announcedFunc func(rec CoordinatorRecord, unconfirmed []string)

func ignoreAnnounced(CoordinatorRecord, []string) {}

// decide stores a decision, and only then announces it. The write of a commit is retried until it succeeds, unless the
// switch is a pause. The write of an abort may fail, since a restart turns the stored undecided record into an abort.
func (n *Node) decide(rec CoordinatorRecord, announced announcedFunc) {
	n.leading[rec.ID] = true
	n.records.putRecord(rec)
	announce := func() {
		delete(n.leading, rec.ID)
		n.recordHistory(rec.historyEntry())
		n.announceDecision(rec, announced)
	}
	if rec.Decision == Commit && !rec.isPause {
		n.saveForSure(announce)
	} else {
		n.trySave(false, schedule.Forever, func(error) { announce() })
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

// saveForSure retries until the records are stored, and then calls then.
func (n *Node) saveForSure(then func()) {
	n.host.Save(func(err error) {
		if err != nil {
			n.queue.After(saveAgainAfter, func() { n.saveForSure(then) })
			return
		}
		then()
	})
}

func (n *Node) announceDecision(rec CoordinatorRecord, announced announcedFunc) {
	// A node that is gone for good will never confirm the decision.
	known := slices.DeleteFunc(slices.Clone(rec.Unconfirmed), func(node string) bool { return !n.host.Knows(node) })
	n.broadcastDecision(rec.ID, rec.Decision, rec.Refusal, known, func(r *round) {
		rec.Unconfirmed = slices.DeleteFunc(slices.Clone(r.nodes), func(node string) bool {
			return r.answers[node].Refusal == nil && !r.answers[node].Storing
		})
		n.records.putRecord(rec) // needs no save: after a crash the nodes confirm again
		announced(rec, r.refusers())
		if len(rec.Unconfirmed) > 0 {
			n.queue.After(remindAfter, func() { n.announceDecision(rec, ignoreAnnounced) })
		}
	})
}

func (n *Node) broadcastDecision(id string, decision Decision, why *api.Refusal, nodes []string, then func(*round)) {
	r := n.newRound(Message{Step: StepSettle, ID: id, Decision: decision, Refusal: why}, nodes)
	n.run(r, func() {
		for _, node := range nodes {
			if theirs := r.answers[node].Decision; theirs != Undecided && theirs != decision {
				n.announcef(api.EventSplit,
					`switch %s ended in %s here, but was resolved as %s on %s: `+
						`check "nicd holds", and repeat or undo it`,
					id, decision, theirs, node)
			}
		}
		then(r)
	})
}

func (n *Node) tellDecision(node string, ask Message) {
	switch rec, known := n.records.record(ask.ID); {
	case n.leading[ask.ID]:
	case known:
		n.send(node, Message{Step: StepSettle, ID: rec.ID, Decision: rec.Decision, Refusal: rec.Refusal})
	default:
		n.reply(node, ask, Answer{})
	}
}
