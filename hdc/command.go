package hdc

import (
	"context"
	"runtime"

	"github.com/nicd/nicd/commands"
)

// Submit posts a command without waiting, and returns the ticket that its status will bear.
// It replaces an earlier command that the daemon has not read yet.
func (c *Channel) Submit(order commands.Order) (ticket uint64, result commands.Result) {
	result = c.write(func(a *attachment) { ticket = a.memory.WriteCommand(order) })
	return ticket, result
}

// Poll returns the next status without waiting. Its ticket is zero if no command asked for it.
// The result is Again if there is none, and NoDaemon if none can come.
func (c *Channel) Poll() (reply commands.Reply, ticket uint64, result commands.Result) {
	return c.poll(c.current.Load())
}

func (c *Channel) poll(a *attachment) (commands.Reply, uint64, commands.Result) {
	c.writing.Lock()
	defer c.writing.Unlock()
	defer runtime.KeepAlive(a)
	gone := a.stale.Load() // before the read, so that a daemon's last word is not missed
	switch ticket, reply, ok := a.memory.ReadStatus(&a.nextStatus); {
	case ok:
		return reply, ticket, commands.Success
	case gone:
		return commands.Reply{}, 0, commands.NoDaemon
	default:
		return commands.Reply{}, 0, commands.Again
	}
}

// Do posts a command and waits for its status, passing over any other. The result is Timeout if ctx ends first.
func (c *Channel) Do(ctx context.Context, order commands.Order) commands.Reply {
	var asked *attachment
	var ticket uint64
	c.write(func(a *attachment) { asked, ticket = a, a.memory.WriteCommand(order) })
	for {
		posted := c.Posted()
		switch reply, answered, result := c.poll(asked); {
		case result == commands.NoDaemon:
			return commands.Failf(result, "the daemon has stopped").Reply(order.Number)
		case result == commands.Success && answered == ticket:
			return reply
		case result == commands.Again:
			select {
			case <-posted:
			case <-ctx.Done():
				return commands.Failf(commands.Timeout, "the device did not answer %s in time", order.Command).Reply(order.Number)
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

// AllSwitched makes the switch last.
func (c *Channel) AllSwitched(ctx context.Context, number uint64) commands.Reply {
	return c.Do(ctx, commands.Order{Command: commands.AllSwitched, Number: number})
}

// Fail rolls the switch back. The answer to that is SwitchFail with Internal.
func (c *Channel) Fail(ctx context.Context, number uint64) commands.Reply {
	return c.Do(ctx, commands.Order{Command: commands.Fail, Number: number})
}

// SetPorts moves some ranks to a backup port or back, on all nodes or on none. Every rank of the group calls it with the same request.
// If ctx ends, the call is withdrawn, unless this node has voted already: Pending then shows when the switch is over.
func (c *Channel) SetPorts(ctx context.Context, ranks []uint32, useBackup []bool) commands.Reply {
	if len(ranks) != len(useBackup) {
		return commands.Failf(commands.Para, "%d ranks came with %d choices", len(ranks), len(useBackup)).Reply(0)
	}
	order := commands.Order{Command: commands.SetPorts}
	for i, rank := range ranks {
		order.Request = append(order.Request, commands.Choice{Rank: rank, Backup: useBackup[i]})
	}
	reply := c.Do(ctx, order)
	if reply.Status == commands.SwitchError && reply.Result == commands.Timeout {
		c.Submit(commands.Order{Command: commands.Fail})
	}
	return reply
}
