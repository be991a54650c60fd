package commit

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
)

const askStoreAgainAfter = 500 * time.Millisecond

// voidStoreID matches no store's id, so that a leader that has given a record up cannot find it after a restart.
const voidStoreID = "void"

// A DecisionStore keeps decisions where all nodes can reach them, so that participants can do without their leader.
// It answers each request once.
//
// A request without a decision opens a switch's record, and the answer has the store's id. A request with a
// decision carries that id. It closes the record if the record is open, and the answer has the entry that stands.
type DecisionStore func(StoreRequest, func(StoreRequest, error))

// A StoreRequest is a request to the decision store, or the store's answer.
type StoreRequest struct {
	StoreID string
	api.HistoryEntry
}

// ErrNoRecord says that the store has lost a switch's record, for example by being restored from a backup.
// The store will never give a decision on that switch, but may have given one before.
var ErrNoRecord = errors.New("etcd has no record of the switch")

// askStore sends a request to the store. A store that has left the configuration counts as having lost every record.
func (n *Node) askStore(request StoreRequest, then func(StoreRequest, error)) {
	if n.store == nil {
		n.queue.Soon(func() { then(StoreRequest{}, ErrNoRecord) })
		return
	}
	n.store(request, then)
}

// openRecord opens the switch's record in the store. That precedes every vote, so that a store which is down makes the
// switch fail and leaves no node in doubt.
func (c *coordinator) openRecord() {
	if c.store == nil || c.isEmergencyStop() {
		c.advance(recording)
		return
	}
	var opened StoreRequest
	answered := false
	failure := errors.New("it does not answer")
	c.store(StoreRequest{HistoryEntry: c.Proposal.heading()}, func(answer StoreRequest, err error) {
		answered = true
		opened, failure = answer, err
	})
	c.queue.When(func() bool { return answered }, c.deadline, func() {
		if failure != nil {
			c.abortEarly(api.Refusef(api.CodeEtcd, "node %s: cannot record the switch in etcd: %v", c.name, failure))
			return
		}
		c.storeID = opened.StoreID
		c.advance(recording)
	})
}

// isEmergencyStop reports whether the switch is a pause or a resume that skips the nodes that are down. Such a switch
// never uses the store, because it must work while the store is down. It has no store id, so no voter asks the store.
func (c *coordinator) isEmergencyStop() bool { return c.SkipDown && c.Proposal.IsPause() }

// proposeDecision has the store decide a switch that this node leads. It proposes Commit before commitUntil, and Abort
// from then on, until the store answers.
func (n *Node) proposeDecision(rec CoordinatorRecord, commitUntil time.Time, announced announcedFunc) {
	n.leading[rec.ID] = true
	rec.Decision = Commit
	if !n.queue.Now().Before(commitUntil) {
		late := api.Refusef(api.CodeEtcd, "node %s: etcd did not take the verdict in time", n.name)
		rec.Decision, rec.Refusal = Abort, cmp.Or(rec.Refusal, late)
	}
	n.askStore(StoreRequest{rec.StoreID, rec.historyEntry()}, func(standing StoreRequest, err error) {
		switch {
		case err == nil:
			rec.Decision, rec.Refusal = Decision(standing.Verdict), standing.Refusal
			n.decide(rec, announced)
		case errors.Is(err, ErrNoRecord):
			rec.StoreID = voidStoreID
			rec.Decision = Undecided
			n.records.putRecord(rec)
			n.saveForSure(func() { n.reconstruct(rec, announced) })
		default:
			n.queue.After(askStoreAgainAfter, func() { n.proposeDecision(rec, commitUntil, announced) })
		}
	})
}

// reconstruct finds whether a lost record had a decision. Only a participant can have read one, so all must answer.
// If one never does, an operator can resolve the switch, and this node then finds the decision among its own outcomes.
func (n *Node) reconstruct(rec CoordinatorRecord, announced announcedFunc) {
	n.lost[rec.ID] = true
	voters := slices.DeleteFunc(slices.Clone(rec.Unconfirmed), func(node string) bool { return node == n.name })
	r := n.newRound(Message{Step: StepInquire, ID: rec.ID}, voters)
	n.run(r, func() {
		rec.Decision = cmp.Or(n.records.outcome(rec.ID), r.knownDecision())
		if rec.Decision == Undecided && r.refused {
			n.queue.After(askStoreAgainAfter, func() { n.reconstruct(rec, announced) })
			return
		}
		delete(n.lost, rec.ID)
		rec.Refusal = nil
		if rec.Decision != Commit {
			rec.Decision, rec.Refusal = Abort, api.Refusef(api.CodeEtcd, "%v", ErrNoRecord)
		}
		n.decide(rec, announced)
	})
}

// proposeAbort has a participant in doubt propose Abort to the store, and obey the decision that stands there.
// A commit is stored before it is applied, so that the node can answer an inquiry about it even after a crash.
func (n *Node) proposeAbort(p *participant) {
	if p.storeID == "" || p.proposingAbort {
		return
	}
	p.proposingAbort = true
	why := api.Refusef(api.CodeNodeDown, "%s had no verdict from the leader, %s", n.name, p.proposal.Leader)
	rec := CoordinatorRecord{
		ID: p.proposal.ID, Heading: p.proposal.heading(), Decision: Abort, Refusal: why, Unconfirmed: []string{n.name},
	}
	n.askStore(StoreRequest{p.storeID, rec.historyEntry()}, func(standing StoreRequest, err error) {
		switch {
		case errors.Is(err, ErrNoRecord):
			// Otherwise a restarted node could obey the store after it has answered an inquiry.
			n.records.clearVoteStoreID(rec.ID)
			n.saveForSure(func() { p.storeID = "" })
		case err != nil:
			p.proposingAbort = false
		case p.decision == Undecided:
			rec.Decision, rec.Refusal = Decision(standing.Verdict), standing.Refusal
			n.decide(rec, ignoreAnnounced)
		}
	})
}
