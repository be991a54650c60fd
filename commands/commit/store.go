package commit

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
)

const askStoreAgainAfter = 500 * time.Millisecond

// voidRevision is no register's, so a leader that has given a record up will not find it again after a restart.
const voidRevision = "void"

// A DecisionStore keeps verdicts where all nodes can reach them, so that voters can do without their leader. It answers each petition once.
//
// A petition without a verdict opens a switch's record, and its answer has the register's stamp. One with a verdict brings
// that stamp. It closes the record if that is still open, and its answer has the ruling that stands.
type DecisionStore func(StoreRequest, func(StoreRequest, error))

// A StoreRequest is a question to the register, or its answer.
type StoreRequest struct {
	Revision string
	api.HistoryEntry
}

// ErrNoRecord says that the register has lost a switch, as by going back to a backup. It will never give a verdict on it, but may have.
var ErrNoRecord = errors.New("etcd has no record of the switch")

// askStore takes a register that has left the configuration for one that has lost everything.
func (n *Node) askStore(p StoreRequest, then func(StoreRequest, error)) {
	if n.store == nil {
		n.queue.Soon(func() { then(StoreRequest{}, ErrNoRecord) })
		return
	}
	n.store(p, then)
}

// openRecord comes before any vote, so that a register which is down refuses a switch and leaves nobody in doubt.
func (c *coordinator) openRecord(then func()) {
	if c.store == nil {
		then()
		return
	}
	var opened StoreRequest
	answered, failure := false, errors.New("it does not answer")
	c.store(StoreRequest{HistoryEntry: c.Proposal.heading()}, func(answer StoreRequest, err error) { answered, opened, failure = true, answer, err })
	c.queue.When(func() bool { return answered }, c.deadline, func() {
		if failure != nil {
			c.abortEarly(api.Refusef(api.CodeEtcd, "node %s: cannot record the switch in etcd: %v", c.name, failure))
			return
		}
		c.revision = opened.Revision
		then()
	})
}

// proposeDecision has the register settle a switch that this node leads. It proposes to commit until a time, and then to abort.
func (n *Node) proposeDecision(d CoordinatorRecord, commitUntil time.Time, told func(CoordinatorRecord, []string)) {
	n.leading[d.ID] = true
	if d.Decision = Commit; !n.queue.Now().Before(commitUntil) {
		d.Decision, d.Refusal = Abort, cmp.Or(d.Refusal, api.Refusef(api.CodeEtcd, "node %s: etcd did not take the verdict in time", n.name))
	}
	n.askStore(StoreRequest{d.Revision, d.historyEntry()}, func(standing StoreRequest, err error) {
		switch {
		case err == nil:
			d.Decision, d.Refusal = Decision(standing.Verdict), standing.Refusal
			n.decide(d, told)
		case errors.Is(err, ErrNoRecord):
			d.Revision, d.Decision = voidRevision, Undecided
			n.records.putRecord(d)
			n.saveForSure(func() { n.reconstruct(d, told) })
		default:
			n.queue.After(askStoreAgainAfter, func() { n.proposeDecision(d, commitUntil, told) })
		}
	})
}

// reconstruct finds whether a lost record had a verdict. Only a voter can have read it, so all must testify.
// If one never does, an operator can resolve the switch, which this node learns as its own outcome.
func (n *Node) reconstruct(d CoordinatorRecord, told func(CoordinatorRecord, []string)) {
	n.lost[d.ID] = true
	voters := slices.DeleteFunc(slices.Clone(d.Unconfirmed), func(node string) bool { return node == n.name })
	p := &round{request: Message{Step: StepInquire, ID: d.ID}, nodes: voters, deadline: n.queue.Now().Add(replyTimeout)}
	n.run(p, func() {
		if d.Decision = cmp.Or(n.records.outcome(d.ID), p.knownDecision()); d.Decision == Undecided && p.refused {
			n.queue.After(askStoreAgainAfter, func() { n.reconstruct(d, told) })
			return
		}
		delete(n.lost, d.ID)
		if d.Refusal = nil; d.Decision != Commit {
			d.Decision, d.Refusal = Abort, api.Refusef(api.CodeEtcd, "%v", ErrNoRecord)
		}
		n.decide(d, told)
	})
}

// proposeAbort has a voter in doubt propose to abort, and obey whatever stands. It stores a commit before applying it, so that it can
// testify to that even after a crash.
func (n *Node) proposeAbort(p *participant) {
	if p.revision == "" || p.proposingAbort {
		return
	}
	p.proposingAbort = true
	why := api.Refusef(api.CodeNodeDown, "%s had no verdict from the leader, %s", n.name, p.proposal.Leader)
	d := CoordinatorRecord{ID: p.proposal.ID, Heading: p.proposal.heading(), Decision: Abort, Refusal: why, Unconfirmed: []string{n.name}}
	n.askStore(StoreRequest{p.revision, d.historyEntry()}, func(standing StoreRequest, err error) {
		switch {
		case errors.Is(err, ErrNoRecord):
			n.records.clearVoteRevision(d.ID) // or a restart could have it obey the register after it has testified
			n.saveForSure(func() { p.revision = "" })
		case err != nil:
			p.proposingAbort = false
		case p.verdict == Undecided:
			d.Decision, d.Refusal = Decision(standing.Verdict), standing.Refusal
			n.decide(d, func(CoordinatorRecord, []string) {})
		}
	})
}
