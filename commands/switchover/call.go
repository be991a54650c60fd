package switchover

import (
	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/hold"
)

// A call is one rank's SetPorts. It waits for the node of the group's first rank to lead the switch.
type call struct {
	commit.Call
	session *Session
	number  uint64
	replies []func(commands.Reply)
	// claimed says that the call is part of a switch.
	claimed bool
	// bound says that the node has voted yes on that switch, so only the decision can answer the call.
	bound     bool
	withdrawn bool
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
	m := s.manager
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
	isTakenUp := func() bool { return made.claimed || s.call != made }
	m.queue.When(isTakenUp, m.queue.Now().Add(m.settings.Timeout), func() {
		if !isTakenUp() {
			made.answer(api.Refusef(api.CodeTimeout,
				"rank %d, which leads, did not make the call within %v", first, m.settings.Timeout))
		}
	})
	if s.Rank == first {
		changeSet := hold.ChangeSet{Claim: hold.Claim{Owner: s.group.Name, Since: m.queue.Now()}, Changes: c.changes}
		proposal := commit.Proposal{Nodes: c.nodes, ChangeSet: changeSet, Summary: summarize(changeSet), Call: &c.call}
		request := commit.Request{Proposal: proposal, Timeout: m.settings.Timeout, Withdrawn: made.withdrawal}
		m.Commit.Lead(request, func(api.SwitchResult, *api.Refusal) {})
	}
}

// Withdraw takes back the rank's SetPorts, if it has one under way. It does nothing once the node has voted yes.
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

// withdrawal returns why the rank no longer waits for its call, or nil.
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
