package switchboard

import (
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/agreement"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/hold"
	"github.com/nicd/nicd/internal/text"
)

// A call is one rank's SetPorts. It waits for the node of the group's first rank to lead the switch.
type call struct {
	agreement.Call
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
	b := s.board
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
		intent := hold.Intent{Claim: hold.Claim{Owner: s.group.Name, Since: b.queue.Now()}, Changes: c.changes}
		proposal := agreement.Proposal{Nodes: c.nodes, Intent: intent, Summary: summarize(intent), Call: &c.call}
		motion := agreement.Motion{Proposal: proposal, Timeout: b.settings.Timeout, Withdrawn: made.desertion}
		b.Agreement.Lead(motion, func(api.SwitchResult, *api.Refusal) {})
	}
}

// Withdraw takes back any SetPorts of a rank that has tired of waiting. It comes too late once the node has voted.
func (s *Session) Withdraw() {
	if s.call != nil && !s.call.bound {
		s.call.withdrawn = true
		s.call.answer(s.call.desertion())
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

func (c *call) desertion() *api.Refusal {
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
func (sh *stake) gather(deadline time.Time, then func(*api.Refusal)) {
	b := sh.board
	b.queue.When(func() bool { return sh.over || sh.unclaimed() != nil }, deadline, func() {
		if sh.over {
			return
		}
		for c := sh.unclaimed(); c != nil; c = sh.unclaimed() {
			c.claimed, sh.calls = true, append(sh.calls, c)
		}
		missing := sh.missingRanks()
		switch refusal := sh.disagreement(); {
		case missing != "" && b.queue.Now().Before(deadline):
			sh.gather(deadline, then)
		case missing != "" && refusal == nil:
			then(api.Refusef(api.CodeTimeout, "%s did not make the call in time", missing))
		default:
			then(refusal)
		}
	})
}

func (sh *stake) hasCallOf(rank uint32) bool {
	return slices.ContainsFunc(sh.calls, func(c *call) bool { return c.Rank == rank })
}

func (sh *stake) unclaimed() *call {
	for _, s := range sh.board.sessions {
		if s.call != nil && !s.call.claimed && s.Group == sh.proposal.Owner && !sh.hasCallOf(s.Rank) {
			return s.call
		}
	}
	return nil
}

// missingRanks names the ranks on this node that have not called, or gives "".
func (sh *stake) missingRanks() string {
	g := sh.board.groups[sh.proposal.Owner]
	if g == nil || g.restored {
		return "the ranks of " + sh.proposal.Owner + ", which are not attached,"
	}
	var missing []string
	for _, port := range sh.board.view.Self.Ports {
		for _, rank := range g.RanksAt(port.Address) {
			if !sh.hasCallOf(rank) {
				missing = append(missing, fmt.Sprint("rank ", rank))
			}
		}
	}
	return text.List(missing)
}

func (sh *stake) desertion() *api.Refusal {
	for _, c := range sh.calls {
		if refusal := c.desertion(); refusal != nil {
			return refusal
		}
	}
	return nil
}

func (sh *stake) disagreement() *api.Refusal {
	leading := sh.proposal.Call
	for _, c := range sh.calls {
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
