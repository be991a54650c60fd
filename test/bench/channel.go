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
	"github.com/nicd/nicd/internal/lab"
)

func channelFigures() []figure {
	return []figure{
		{
			name: "HDC, command to status", unit: " µs", target: 200, trial: sampled(200, overHDC),
			rivals: []rival{{name: "GET /v1/status", trial: sampled(200, overControlSocket)}},
		},
		{name: "HDC, reading a link in Go", unit: " ns", target: 20, trial: sampled(1, readInGo)},
		{name: "HDC, reading a link in C", unit: " ns", target: 20, trial: readInC},
		{name: "HDC, failover to runtime awake, Go", unit: " µs", target: 200, trial: wakeOnFailover(awaitInGo)},
		{name: "HDC, failover to runtime awake, C", unit: " µs", target: 200, trial: wakeOnFailover(awaitInC(""))},
		{
			name: "HDC, failover to runtime awake, C, real-time", unit: " µs", target: 200,
			trial: wakeOnFailover(awaitInC("chrt -f 2")),
		},
	}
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
	var link hdc.Link
	began := time.Now()
	for range reads {
		if result := channel.ReadLink(1, &link); result != commands.Success || link.State != hdc.Ready {
			return 0, fmt.Errorf("read %+v, %v", link, result)
		}
	}
	return 1000 * microsecondsSince(began) / reads, nil
}

func buildRank(ctx context.Context, l *lab.Lab) error {
	const script = `cd "$(go list -m -f '{{.Dir}}')" && ` +
		`gcc -O2 -Ihdc/c -o "$0" test/bench/testdata/rank.c hdc/c/nicd_hdc.c -pthread`
	command := exec.CommandContext(ctx, "sh", "-c", script, filepath.Join(l.Dir, "rank"))
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}

func runRank(ctx context.Context, l *lab.Lab, launcher, mode string) (string, error) {
	script := fmt.Sprintf(`NICD_RUN_DIR=$1 exec %s "$0" %s`, launcher, mode)
	command := exec.CommandContext(ctx, "sh", "-c", script, filepath.Join(l.Dir, "rank"), l.Nodes[0].RunDir())
	output, err := command.Output()
	return string(output), err
}

func readInC(ctx context.Context, l *lab.Lab) (float64, error) {
	if err := errors.Join(buildRank(ctx, l), l.Protect(ctx)); err != nil {
		return 0, err
	}
	output, err := runRank(ctx, l, "", "read")
	took, parseErr := strconv.ParseFloat(output, 64)
	return took, errors.Join(err, parseErr)
}

// A sleeper marks rank 0's link active, and returns when it woke to find the link moved.
type sleeper func(context.Context, *lab.Lab) (time.Time, error)

// wakeOnFailover takes the time of the decision from the link's status. The two processes share a clock.
// The peer's daemon is stopped, since it would compete for the runtime's core, as a real peer could not.
func wakeOnFailover(await sleeper) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		err := errors.Join(buildRank(ctx, l), l.Protect(ctx), l.Nodes[1].Process().Signal(syscall.SIGSTOP))
		if err != nil {
			return 0, err
		}
		injected := make(chan error, 1)
		time.AfterFunc(100*time.Millisecond, func() { injected <- l.Nodes[1].Ports[0].Blackhole(lab.BothWays) })
		awake, err := await(ctx, l)
		status, statusErr := l.Nodes[0].Client().Status(ctx)
		if err := errors.Join(err, <-injected, statusErr); err != nil {
			return 0, err
		}
		return 1000 * milliseconds(awake.Sub(status.Links[0].Since)), nil
	}
}

func awaitInGo(ctx context.Context, l *lab.Lab) (time.Time, error) {
	channel, err := hdc.Attach(ctx, hdc.Options{RunDir: l.Nodes[0].RunDir()})
	if err != nil {
		return time.Time{}, err
	}
	defer channel.Close()
	channel.SetActive(1, true)
	for {
		changed := channel.Changed()
		if link, _ := channel.Link(1); link.Port == hdc.BackupPort {
			return time.Now(), nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return time.Time{}, ctx.Err()
		}
	}
}

func awaitInC(launcher string) sleeper {
	return func(ctx context.Context, l *lab.Lab) (time.Time, error) {
		output, err := runRank(ctx, l, launcher, "wake")
		nanoseconds, parseErr := strconv.ParseInt(output, 10, 64)
		return time.Unix(0, nanoseconds), errors.Join(err, parseErr)
	}
}
