package agreement

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
)

const petitionAgainAfter = 500 * time.Millisecond

// voidStamp is no register's, so a leader that has given a record up will not find it again after a restart.
const voidStamp = "void"

// A Register keeps verdicts where all nodes can reach them, so that voters can do without their leader. It answers each petition once.
//
// A petition without a verdict opens a switch's record, and its answer has the register's stamp. One with a verdict brings
// that stamp. It closes the record if that is still open, and its answer has the ruling that stands.
type Register func(Petition, func(Petition, error))

// A Petition is a question to the register, or its answer.
type Petition struct {
	Stamp string
	api.Ruling
}

// ErrNoRecord says that the register has lost a switch, as by going back to a backup. It will never give a verdict on it, but may have.
var ErrNoRecord = errors.New("etcd has no record of the switch")

// petition takes a register that has left the configuration for one that has lost everything.
func (n *Node) petition(p Petition, then func(Petition, error)) {
	if n.register == nil {
		n.queue.Soon(func() { then(Petition{}, ErrNoRecord) })
		return
	}
	n.register(p, then)
}

// openRecord comes before any vote, so that a register which is down refuses a switch and leaves nobody in doubt.
func (c *campaign) openRecord(then func()) {
	if c.register == nil {
		then()
		return
	}
	var opened Petition
	answered, failure := false, errors.New("it does not answer")
	c.register(Petition{Ruling: c.Proposal.heading()}, func(answer Petition, err error) { answered, opened, failure = true, answer, err })
	c.queue.When(func() bool { return answered }, c.deadline, func() {
		if failure != nil {
			c.dismiss(api.Refusef(api.CodeEtcd, "node %s: cannot record the switch in etcd: %v", c.name, failure))
			return
		}
		c.stamp = opened.Stamp
		then()
	})
}

// seek has the register settle a switch that this node leads. It proposes to commit until a time, and then to abort.
func (n *Node) seek(d Decision, commitUntil time.Time, told func(Decision, []string)) {
	n.leading[d.ID] = true
	if d.Verdict = Commit; !n.queue.Now().Before(commitUntil) {
		d.Verdict, d.Refusal = Abort, cmp.Or(d.Refusal, api.Refusef(api.CodeEtcd, "node %s: etcd did not take the verdict in time", n.name))
	}
	n.petition(Petition{d.Stamp, d.ruling()}, func(standing Petition, err error) {
		switch {
		case err == nil:
			d.Verdict, d.Refusal = Verdict(standing.Verdict), standing.Refusal
			n.decide(d, told)
		case errors.Is(err, ErrNoRecord):
			d.Stamp, d.Verdict = voidStamp, Undecided
			n.records.putDecision(d)
			n.saveForSure(func() { n.reconstruct(d, told) })
		default:
			n.queue.After(petitionAgainAfter, func() { n.seek(d, commitUntil, told) })
		}
	})
}

// reconstruct finds whether a lost record had a verdict. Only a voter can have read it, so all must testify.
// If one never does, an operator can resolve the switch, which this node learns as its own outcome.
func (n *Node) reconstruct(d Decision, told func(Decision, []string)) {
	n.lost[d.ID] = true
	voters := slices.DeleteFunc(slices.Clone(d.Unconfirmed), func(node string) bool { return node == n.name })
	p := &poll{request: Message{Step: StepInquire, ID: d.ID}, nodes: voters, deadline: n.queue.Now().Add(promptly)}
	n.run(p, func() {
		if d.Verdict = cmp.Or(n.records.outcome(d.ID), p.knownVerdict()); d.Verdict == Undecided && p.refused {
			n.queue.After(petitionAgainAfter, func() { n.reconstruct(d, told) })
			return
		}
		delete(n.lost, d.ID)
		if d.Refusal = nil; d.Verdict != Commit {
			d.Verdict, d.Refusal = Abort, api.Refusef(api.CodeEtcd, "%v", ErrNoRecord)
		}
		n.decide(d, told)
	})
}

// appeal has a voter in doubt propose to abort, and obey whatever stands. It stores a commit before applying it, so that it can
// testify to that even after a crash.
func (n *Node) appeal(p *part) {
	if p.stamp == "" || p.appealing {
		return
	}
	p.appealing = true
	why := api.Refusef(api.CodeNodeDown, "%s had no verdict from the leader, %s", n.name, p.proposal.Leader)
	d := Decision{ID: p.proposal.ID, Heading: p.proposal.heading(), Verdict: Abort, Refusal: why, Unconfirmed: []string{n.name}}
	n.petition(Petition{p.stamp, d.ruling()}, func(standing Petition, err error) {
		switch {
		case errors.Is(err, ErrNoRecord):
			n.records.unstampVote(d.ID) // or a restart could have it obey the register after it has testified
			n.saveForSure(func() { p.stamp = "" })
		case err != nil:
			p.appealing = false
		case p.verdict == Undecided:
			d.Verdict, d.Refusal = Verdict(standing.Verdict), standing.Refusal
			n.decide(d, func(Decision, []string) {})
		}
	})
}
