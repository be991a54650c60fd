package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

// idleGap lets the daemon and the runtime fall asleep between two samples.
const idleGap = 2 * time.Millisecond

func switchFigures() []figure {
	ipv6 := lab.Spec{IPv6: true}
	ofSixteen := func(name string, t trial) figure {
		return figure{name: name, unit: " ms", target: 100, spec: lab.Spec{Nodes: 16}, trial: t}
	}
	return []figure{
		{name: "lost in 20 drains and undrains, IPv4", trial: lostInSwitches(drainAndUndrain)},
		{name: "lost in 20 drains and undrains, IPv6", trial: lostInSwitches(drainAndUndrain), spec: ipv6},
		{name: "lost in 20 switches rolled back, IPv4", trial: lostInSwitches(switchAndFail)},
		{name: "lost in 20 switches rolled back, IPv6", trial: lostInSwitches(switchAndFail), spec: ipv6},
		ofSixteen("switch of 16 nodes, one rank, the first", sampled(1, switchRanks(1))),
		ofSixteen("switch of 16 nodes, one rank", sampled(5, switchRanks(1))),
		ofSixteen("switch of 16 nodes, every rank", sampled(5, switchRanks(16))),
	}
}

// A sample takes one measurement, as rank 0, in a lab that is protected.
type sample func(context.Context, *lab.Lab, *hdc.Channel) (float64, error)

func sampled(count int, take sample) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		if err := l.Protect(ctx); err != nil {
			return 0, err
		}
		channel, err := hdc.Attach(ctx, hdc.Options{RunDir: l.Nodes[0].RunDir()})
		if err != nil {
			return 0, err
		}
		defer channel.Close()
		values := make(series, count)
		for i := 0; i < count && err == nil; i++ {
			time.Sleep(idleGap)
			values[i], err = take(ctx, l, channel)
		}
		return values.median(), err
	}
}

func want(reply commands.Reply, status commands.Status) error {
	if reply.Status != status {
		return errors.New(reply.String())
	}
	return nil
}

func lostInSwitches(round func(context.Context, *lab.Lab, *hdc.Channel) error) trial {
	return sampled(1, func(ctx context.Context, l *lab.Lab, channel *hdc.Channel) (float64, error) {
		return lostDuring(ctx, l, func(ctx context.Context, l *lab.Lab) (err error) {
			for i := 0; i < 20 && err == nil; i++ {
				err = round(ctx, l, channel)
			}
			if status, statusErr := l.Nodes[1].Client().Status(ctx); err == nil && status.Moves != 40 {
				return errors.Join(statusErr, fmt.Errorf("the peer made %d moves, not 40", status.Moves))
			}
			return err
		})
	})
}

func drainAndUndrain(ctx context.Context, l *lab.Lab, _ *hdc.Channel) error {
	_, drainErr := l.Nodes[0].Client().Switch(ctx, api.SwitchRequest{Backup: []uint32{0}})
	_, undrainErr := l.Nodes[0].Client().Switch(ctx, api.SwitchRequest{Default: []uint32{0}})
	return errors.Join(drainErr, undrainErr)
}

func switchAndFail(ctx context.Context, _ *lab.Lab, channel *hdc.Channel) error {
	return errors.Join(
		want(channel.Switch(ctx, 0, commands.Request{{Rank: 0, Backup: true}}), commands.PlanSwitch),
		lab.Pause(ctx, idleGap),
		want(channel.Wait(ctx, 0), commands.WaitResult),
		want(channel.Fail(ctx, 0), commands.SwitchFail),
		lab.Pause(ctx, idleGap),
	)
}

// switchRanks moves the first few ranks to their backup ports, or back.
func switchRanks(count int) sample {
	return func(ctx context.Context, l *lab.Lab, channel *hdc.Channel) (float64, error) {
		var ranks []uint32
		links := 0
		for rank := range count {
			ranks = append(ranks, uint32(rank))
			links += len(l.Nodes) - 1 - rank
		}
		request := api.SwitchRequest{Backup: ranks}
		if link, _ := channel.Link(1); link.Port == hdc.BackupPort {
			request = api.SwitchRequest{Default: ranks}
		}
		time.Sleep(500 * time.Millisecond) // for the daemons to finish starting, or logging the last switch
		began := time.Now()
		result, err := l.Nodes[0].Client().Switch(ctx, request)
		if err == nil && len(result.Moves) != links {
			err = fmt.Errorf("%d links moved, not %d", len(result.Moves), links)
		}
		return milliseconds(time.Since(began)), err
	}
}
