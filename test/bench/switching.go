package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

// idleGap lets the daemon and the runtime fall asleep between two samples.
const idleGap = 2 * time.Millisecond

func switchFigures() []figure {
	return []figure{
		{name: "lost in 20 drains and undrains, IPv4", trial: lostInSwitches(drainAndUndrain)},
		{name: "lost in 20 drains and undrains, IPv6", trial: lostInSwitches(drainAndUndrain), spec: lab.Spec{IPv6: true}},
		{name: "lost in 20 switches rolled back, IPv4", trial: lostInSwitches(switchAndFail)},
		{name: "lost in 20 switches rolled back, IPv6", trial: lostInSwitches(switchAndFail), spec: lab.Spec{IPv6: true}},
		{name: "HDC, command to status (control socket)", unit: " µs", target: 200, trial: sampled(200, overHDC), peer: sampled(200, overControlSocket)},
		{name: "HDC, reading a link in Go", unit: " ns", target: 20, trial: sampled(1, readInGo)},
		{name: "HDC, reading a link in C", unit: " ns", target: 20, trial: sampled(1, readInC)},
		{name: "HDC, failover to runtime awake", unit: " µs", target: 200, trial: sampled(1, wakeOnFailover)},
		{name: "switch of 16 nodes, one rank, the first", unit: " ms", target: 100, spec: lab.Spec{Nodes: 16}, trial: sampled(1, switchRanks(1))},
		{name: "switch of 16 nodes, one rank", unit: " ms", target: 100, spec: lab.Spec{Nodes: 16}, trial: sampled(5, switchRanks(1))},
		{name: "switch of 16 nodes, every rank", unit: " ms", target: 100, spec: lab.Spec{Nodes: 16}, trial: sampled(5, switchRanks(16))},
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
		values := make([]float64, count)
		for i := 0; i < count && err == nil; i++ {
			time.Sleep(idleGap)
			values[i], err = take(ctx, l, channel)
		}
		return median(values), err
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
		want(channel.Switch(ctx, 0, commands.Request{{Rank: 0, Backup: true}}), commands.PlanSwitch), lab.Pause(ctx, idleGap),
		want(channel.Wait(ctx, 0), commands.WaitResult), want(channel.Fail(ctx, 0), commands.SwitchFail), lab.Pause(ctx, idleGap),
	)
}

func microsecondsSince(t time.Time) float64 { return 1000 * milliseconds(time.Since(t)) }

func overHDC(ctx context.Context, _ *lab.Lab, channel *hdc.Channel) (float64, error) {
	began := time.Now()
	reply := channel.Do(ctx, commands.Order{Command: commands.None})
	return microsecondsSince(began), want(reply, commands.Idle)
}

func overControlSocket(ctx context.Context, l *lab.Lab, _ *hdc.Channel) (float64, error) {
	began := time.Now()
	_, err := l.Nodes[0].Client().Status(ctx)
	return microsecondsSince(began), err
}

func readInGo(_ context.Context, _ *lab.Lab, channel *hdc.Channel) (float64, error) {
	const reads = 10_000_000
	began := time.Now()
	for range reads {
		if link, result := channel.Link(1); result != commands.Success || link.State != hdc.Ready {
			return 0, fmt.Errorf("read %+v, %v", link, result)
		}
	}
	return 1000 * microsecondsSince(began) / reads, nil
}

func readInC(ctx context.Context, l *lab.Lab, _ *hdc.Channel) (float64, error) {
	const script = `cd "$(go list -m -f '{{.Dir}}')" && gcc -O2 -Ihdc/c -o "$0" test/bench/testdata/read.c hdc/c/nicd_hdc.c -pthread && NICD_RUN_DIR=$1 "$0"`
	output, err := exec.CommandContext(ctx, "sh", "-c", script, filepath.Join(l.Dir, "read"), l.Nodes[0].RunDir()).CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("%w: %s", err, output)
	}
	return strconv.ParseFloat(string(output), 64)
}

// wakeOnFailover takes the time of the decision from the link's status. The two processes share a clock.
// The peer's daemon is stopped, since it would take the runtime's core, which on a host of its own it could not.
func wakeOnFailover(ctx context.Context, l *lab.Lab, channel *hdc.Channel) (float64, error) {
	from, to := l.Nodes[0].Ports[0], l.Nodes[1].Ports[0]
	if err := errors.Join(to.Node.Process().Signal(syscall.SIGSTOP), to.Blackhole(lab.BothWays), lab.Pause(ctx, idleGap)); err != nil {
		return 0, err
	}
	channel.SetActive(1, true)
	for changed := channel.Changed(); ; changed = channel.Changed() {
		if link, _ := channel.Link(1); link.Port == hdc.BackupPort {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	awake := time.Now()
	status, err := from.Node.Client().Status(ctx)
	if err != nil {
		return 0, err
	}
	return 1000 * milliseconds(awake.Sub(status.Links[0].Since)), nil
}

// switchRanks moves the first few ranks to their backup ports, or back.
func switchRanks(count int) sample {
	return func(ctx context.Context, l *lab.Lab, channel *hdc.Channel) (float64, error) {
		var ranks []uint32
		links := 0
		for rank := range count {
			ranks, links = append(ranks, uint32(rank)), links+len(l.Nodes)-1-rank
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
