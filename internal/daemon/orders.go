package daemon

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/kernel/rtnl"
)

var errStopped = errors.New(
	`nicd stopped before the end, so the order may or may not take effect ("nicd holds" will show)`)

// ask starts work in the switchover manager and waits for the outcome. The work goes on if ctx ends.
func ask[T any](
	ctx context.Context, d *daemon, start func(manager *switchover.Manager, done func(T, *api.Refusal)),
) (result T, _ error) {
	type outcome struct {
		result  T
		refusal *api.Refusal
	}
	over := make(chan outcome, 1)
	d.loop.withManager(func(manager *switchover.Manager) {
		start(manager, func(result T, refusal *api.Refusal) { over <- outcome{result, refusal} })
	})
	select {
	case o := <-over:
		if o.refusal != nil {
			return result, o.refusal
		}
		return o.result, nil
	case <-d.stopping:
		return result, errStopped
	case <-ctx.Done():
		return result, ctx.Err()
	}
}

func (c *controller) Switch(
	ctx context.Context, caller localsock.Caller, request api.SwitchRequest,
) (api.SwitchResult, error) {
	return c.lead(ctx, caller, func(builder switchover.RequestBuilder) (commit.Request, error) {
		return builder.Switch(time.Now(), request)
	})
}

func (c *controller) Pause(
	ctx context.Context, caller localsock.Caller, options api.SwitchOptions,
) (api.SwitchResult, error) {
	return c.lead(ctx, caller, func(builder switchover.RequestBuilder) (commit.Request, error) {
		return builder.Pause(time.Now(), true, options)
	})
}

func (c *controller) Resume(
	ctx context.Context, caller localsock.Caller, options api.SwitchOptions,
) (api.SwitchResult, error) {
	return c.lead(ctx, caller, func(builder switchover.RequestBuilder) (commit.Request, error) {
		return builder.Pause(time.Now(), false, options)
	})
}

// lead leads a switch, and tries again while other switches are in the way. The waits are random, so that two leaders
// do not refuse each other for ever.
func (c *controller) lead(
	ctx context.Context, caller localsock.Caller, build func(switchover.RequestBuilder) (commit.Request, error),
) (api.SwitchResult, error) {
	in, err := c.queries.permitted(ctx, caller, localsock.Rights.CheckAdmin)
	if err != nil {
		return api.SwitchResult{}, err
	}
	devices, _ := rtnl.Devices() // on an error, only the configured names of ports count
	ifindexes := c.ifindexes.get()
	isAlias := func(port netip.Addr, name string) bool {
		device, isLocal := devices[ifindexes[port]]
		return isLocal && device.HasName(name)
	}
	builder := switchover.RequestBuilder{Directory: in.view.Directory, Settings: in.managerSettings, IsAlias: isAlias}
	request, err := build(builder)
	if err != nil {
		return api.SwitchResult{}, api.Refusef(api.CodeBadRequest, "%v", err)
	}
	request.Proposal.UID = &caller.UID
	deadline := time.Now().Add(request.Timeout)
	leastTimeout := request.Timeout / 4
	for spread := 20 * time.Millisecond; ; spread = min(2*spread, 500*time.Millisecond) {
		c.coverage.refreshUncovered()
		result, err := ask(ctx, c.daemon, func(manager *switchover.Manager, done func(api.SwitchResult, *api.Refusal)) {
			manager.Commit.Lead(request, done)
		})
		wait := rand.N(spread)
		request.Timeout = time.Until(deadline) - wait
		refusal, isRefusal := errors.AsType[*api.Refusal](err)
		isBusy := isRefusal && refusal.Code == api.CodeBusy
		if !isBusy || request.Timeout < leastTimeout {
			return result, err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return result, err
		}
	}
}

func (c *controller) Resolve(
	ctx context.Context, caller localsock.Caller, options api.SwitchOptions,
) ([]api.Resolution, error) {
	in, err := c.queries.permitted(ctx, caller, localsock.Rights.CheckAdmin)
	if err != nil {
		return nil, err
	}
	if options != (api.SwitchOptions{SkipDown: options.SkipDown}) {
		return nil, api.Refusef(api.CodeBadRequest, "resolving takes no option but skip-down")
	}
	nodes := in.view.NodeNames()
	return ask(ctx, c.daemon, func(manager *switchover.Manager, done func([]api.Resolution, *api.Refusal)) {
		manager.Commit.Resolve(nodes, options.SkipDown, done)
	})
}

func (c *controller) Command(
	ctx context.Context, caller localsock.Caller, request api.Command,
) (api.CommandReply, error) {
	in, err := c.queries.permitted(ctx, caller, localsock.Rights.CheckAttach)
	if err != nil {
		return api.CommandReply{}, err
	}
	if request.Rank == nil {
		return api.CommandReply{}, api.Refusef(api.CodeBadRequest,
			`the request lacks "rank", which says who gives the command`)
	}
	name, err := commands.ParseCommand(request.Command)
	if err != nil {
		return api.CommandReply{}, api.Refusef(api.CodeBadRequest, "%v", err)
	}
	rank, group := *request.Rank, in.managerSettings.DefaultGroup
	if failure := switchover.RankHere(rank, group, in.view); failure != nil {
		return api.ReplyOf(failure.Reply(request.Number)), nil
	}
	ports := switchover.RequestOf(request.Backup, request.Default)
	order := commands.Order{Command: name, Number: request.Number, Request: ports}
	command := switchover.NewCommand(order, rank, group, in.view.Directory)
	answered := false // the loop's lock guards this
	reply, err := ask(ctx, c.daemon, func(manager *switchover.Manager, done func(api.CommandReply, *api.Refusal)) {
		manager.Shared(rank).Command(command, func(reply commands.Reply) {
			answered = true
			done(api.ReplyOf(reply), nil)
		})
	})
	if err != nil && name == commands.SetPorts {
		c.loop.withManager(func(manager *switchover.Manager) {
			if !answered {
				manager.Shared(rank).Withdraw()
			}
		})
	}
	return reply, err
}
