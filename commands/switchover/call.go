package switchover

import (
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/support/text"
)

// A call is one rank's SetPorts. It waits for the node of the group's first rank to lead the switch.
type call struct {
	commit.Call
	session *Session
	number  uint64
	replies []func(commands.Reply)
	// claimed: it is part of a switch. bound: the node has voted yes on that, so only the verdict can answer it.
	claimed, bound, withdrawn bool
	// outcome is nil until the call has been answered.
	outcome *commands.Reply
}

// repeat gives a command that has the call's number the call's answer, now or when there is one.
func (c *call) repeat(again Command, reply func(commands.Reply)) {
	switch {
	case again.call.RequestDigest != c.RequestDigest:
		reply(commands.Failf(commands.Para, "set-ports %d was another request", c.number).Reply(c.number))
	case c.outcome != nil:
		reply(*c.outcome)
	default:
		c.replies = append(c.replies, reply)
	}
}

func (s *Session) setPorts(c Command, reply func(commands.Reply)) {
	b := s.manager
	switch {
	case c.invalid != nil:
		reply(c.invalid.Reply(c.Number))
		return
	case c.Number != 0 && s.lastCall != nil && c.Number == s.lastCall.number:
		s.lastCall.repeat(c, reply)
		return
	case s.call != nil:
		reply(commands.Failf(commands.Again, "an earlier set-ports is not over").Reply(c.Number))
		return
	}
	made := &call{Call: c.call, session: s, number: c.Number, replies: []func(commands.Reply){reply}}
	s.call = made
	s.lastCall = made
	first := s.group.First()
	b.queue.When(func() bool { return made.claimed || s.call != made }, b.queue.Now().Add(b.settings.Timeout), func() {
		if !made.claimed && s.call == made {
			made.answer(api.Refusef(api.CodeTimeout, "rank %d, which leads, did not make the call within %v", first, b.settings.Timeout))
		}
	})
	if s.Rank == first {
		intent := hold.ChangeSet{Claim: hold.Claim{Owner: s.group.Name, Since: b.queue.Now()}, Changes: c.changes}
		proposal := commit.Proposal{Nodes: c.nodes, ChangeSet: intent, Summary: summarize(intent), Call: &c.call}
		motion := commit.Request{Proposal: proposal, Timeout: b.settings.Timeout, Withdrawn: made.withdrawal}
		b.Commit.Lead(motion, func(api.SwitchResult, *api.Refusal) {})
	}
}

// Withdraw takes back any SetPorts of a rank that has tired of waiting. It comes too late once the node has voted.
func (s *Session) Withdraw() {
	if s.call != nil && !s.call.bound {
		s.call.withdrawn = true
		s.call.answer(s.call.withdrawal())
	}
}

func (c *call) answer(refusal *api.Refusal) {
	reply := commands.Reply{Status: commands.SwitchSuccess, Number: c.number}
	if refusal != nil {
		reply = failureOf(refusal).Reply(c.number)
		reply.Status = commands.SwitchFail
	}
	if c.outcome == nil {
		c.outcome = &reply
	}
	if c.session.call == c {
		c.session.call = nil
	}
	for _, send := range c.replies {
		send(reply)
	}
	c.replies = nil
}

func (c *call) withdrawal() *api.Refusal {
	switch {
	case c.session.closed:
		return api.Refusef(api.CodeVetoed, "%s left before the vote", c.session)
	case c.withdrawn:
		return api.Refusef(api.CodeTimeout, "%s gave up waiting", c.session)
	default:
		return nil
	}
}

// gather claims a call from each of the group's ranks on this node.
func (txn *localTxn) gather(deadline time.Time, then func(*api.Refusal)) {
	b := txn.manager
	b.queue.When(func() bool { return txn.over || txn.unclaimed() != nil }, deadline, func() {
		if txn.over {
			return
		}
		for c := txn.unclaimed(); c != nil; c = txn.unclaimed() {
			c.claimed, txn.calls = true, append(txn.calls, c)
		}
		missing := txn.missingRanks()
		switch refusal := txn.disagreement(); {
		case missing != "" && b.queue.Now().Before(deadline):
			txn.gather(deadline, then)
		case missing != "" && refusal == nil:
			then(api.Refusef(api.CodeTimeout, "%s did not make the call in time", missing))
		default:
			then(refusal)
		}
	})
}

func (txn *localTxn) hasCallOf(rank uint32) bool {
	return slices.ContainsFunc(txn.calls, func(c *call) bool { return c.Rank == rank })
}

func (txn *localTxn) unclaimed() *call {
	for _, s := range txn.manager.sessions {
		if s.call != nil && !s.call.claimed && s.Group == txn.proposal.Owner && !txn.hasCallOf(s.Rank) {
			return s.call
		}
	}
	return nil
}

// missingRanks names the ranks on this node that have not called, or gives "".
func (txn *localTxn) missingRanks() string {
	g := txn.manager.groups[txn.proposal.Owner]
	if g == nil || g.restored {
		return "the ranks of " + txn.proposal.Owner + ", which are not attached,"
	}
	var missing []string
	for _, port := range txn.manager.view.Self.Ports {
		for _, rank := range g.RanksAt(port.Address) {
			if !txn.hasCallOf(rank) {
				missing = append(missing, fmt.Sprint("rank ", rank))
			}
		}
	}
	return text.List(missing)
}

func (txn *localTxn) withdrawal() *api.Refusal {
	for _, c := range txn.calls {
		if refusal := c.withdrawal(); refusal != nil {
			return refusal
		}
	}
	return nil
}

func (txn *localTxn) disagreement() *api.Refusal {
	leading := txn.proposal.Call
	for _, c := range txn.calls {
		if c.GroupDigest != leading.GroupDigest {
			return api.Refusef(api.CodeMismatch, "ranks %d and %d attached with different addresses for the group", leading.Rank, c.Rank)
		}
		if c.RequestDigest != leading.RequestDigest {
			return api.Refusef(api.CodeMismatch, "the ranks passed different requests: rank %d asked for %s, but rank %d for %s",
				leading.Rank, leading.Words, c.Rank, c.Words)
		}
	}
	return nil
}
