package hdc

import (
	"context"
	"runtime"
	"time"

	"github.com/nicd/nicd/commands"
)

// Submit posts a command without waiting, and returns the ticket that the command's status will carry.
// The command replaces an earlier one that the daemon has not read yet.
func (c *Channel) Submit(order commands.Order) (ticket uint64, result commands.Result) {
	_, ticket, result = c.submit(order)
	return ticket, result
}

func (c *Channel) submit(order commands.Order) (asked *attachment, ticket uint64, result commands.Result) {
	result = c.write(func(a *attachment) {
		c.ticket++
		asked = a
		ticket = c.ticket
		c.unanswered = !a.stale.Load()
		c.lost = false
		a.memory.WriteCommand(ticket, order)
	})
	return asked, ticket, result
}

// Poll returns the next status without waiting. The ticket is zero if the status answers no command. The result is
// Again if there is no status. The result is NoDaemon while there is no daemon, and at least once if the daemon
// went without answering the latest command.
func (c *Channel) Poll() (reply commands.Reply, ticket uint64, result commands.Result) {
	return c.poll(c.current.Load())
}

func (c *Channel) poll(a *attachment) (commands.Reply, uint64, commands.Result) {
	c.writing.Lock()
	defer c.writing.Unlock()
	defer runtime.KeepAlive(a)
	gone := a.stale.Load() // loaded before the read, so that a daemon's final status is not missed
	switch ticket, reply, ok := a.memory.ReadStatus(&a.nextStatus); {
	case ok:
		c.unanswered = c.unanswered && ticket != c.ticket
		return reply, ticket, commands.Success
	case gone || c.lost:
		c.unanswered = false
		c.lost = false
		cause := "the daemon has stopped"
		if refusal := c.refusal.Load(); refusal != nil && refusal.Result != commands.NoDaemon {
			cause = "cannot attach again: " + refusal.Cause
		}
		return commands.Failf(commands.NoDaemon, "%s", cause).Reply(0), 0, commands.NoDaemon
	default:
		return commands.Reply{}, 0, commands.Again
	}
}

// Do posts a command and waits for its status, discarding other statuses. The result is Timeout if ctx ends first.
func (c *Channel) Do(ctx context.Context, order commands.Order) commands.Reply {
	// After withdrawing a SetPorts, Do waits this long for its status. The switch may have just succeeded, or it
	// may be too late to withdraw, and the caller should learn that.
	const withdrawalTimeout = 100 * time.Millisecond
	asked, ticket, _ := c.submit(order)
	if reply, ok := c.await(ctx, asked, ticket); ok {
		return reply
	}
	if order.Command == commands.SetPorts {
		c.Submit(commands.Order{Command: commands.Fail, Number: order.Number})
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), withdrawalTimeout)
		defer cancel()
		if reply, ok := c.await(ctx, asked, ticket); ok {
			return reply
		}
	}
	return commands.Failf(commands.Timeout, "the device did not answer %s in time", order.Command).Reply(order.Number)
}

func (c *Channel) await(ctx context.Context, asked *attachment, ticket uint64) (commands.Reply, bool) {
	for {
		posted := c.Posted()
		switch reply, answered, result := c.poll(asked); {
		case result == commands.NoDaemon || result == commands.Success && answered == ticket:
			return reply, true
		case result == commands.Again:
			select {
			case <-posted:
			case <-ctx.Done():
				return commands.Reply{}, false
			}
		}
	}
}

// Switch moves this node's links provisionally. The number is as in commands.Order, and may be zero.
func (c *Channel) Switch(ctx context.Context, number uint64, request commands.Request) commands.Reply {
	return c.Do(ctx, commands.Order{Command: commands.Switch, Number: number, Request: request})
}

// Wait tells the device that the group is voting.
func (c *Channel) Wait(ctx context.Context, number uint64) commands.Reply {
	return c.Do(ctx, commands.Order{Command: commands.Wait, Number: number})
}

// AllSwitched commits the switch.
func (c *Channel) AllSwitched(ctx context.Context, number uint64) commands.Reply {
	return c.Do(ctx, commands.Order{Command: commands.AllSwitched, Number: number})
}

// Fail rolls the switch back. A successful rollback is answered by SwitchFail with the result Internal.
func (c *Channel) Fail(ctx context.Context, number uint64) commands.Reply {
	return c.Do(ctx, commands.Order{Command: commands.Fail, Number: number})
}

// SetPorts moves some ranks to a backup port or back, on all nodes or on none. Every rank of the group must call
// SetPorts with the same request. If ctx ends, the call is withdrawn, unless this node has voted already: Pending
// then shows when the switch is over.
func (c *Channel) SetPorts(ctx context.Context, ranks []uint32, useBackup []bool) commands.Reply {
	if len(ranks) != len(useBackup) {
		return commands.Failf(commands.Para, "%d ranks came with %d choices", len(ranks), len(useBackup)).Reply(0)
	}
	order := commands.Order{Command: commands.SetPorts}
	for i, rank := range ranks {
		order.Request = append(order.Request, commands.Choice{Rank: rank, Backup: useBackup[i]})
	}
	return c.Do(ctx, order)
}
