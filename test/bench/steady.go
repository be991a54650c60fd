package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
)

func (b *bench) steadyFigures() []figure {
	return []figure{
		{name: "two new daemons protected after", unit: " ms", target: 1000, trial: startUp},
		{name: "lost as nicd first starts", trial: lostAtFirstStart, target: noTarget},
		{name: "lost in a failback", trial: lostOnBackup(failBack)},
		{name: "lost in kills and restarts on a backup", trial: lostOnBackup(restartBoth)},
		{name: "moves under stress-ng --cpu 8", once: true, trial: movesDuring(b.stressCPU)},
		{name: "moves with each daemon stopped for 3 s", once: true, trial: movesDuring(stopInTurn)},
		{name: "daemon's CPU, idle", unit: "%", once: true, target: noTarget, trial: cpuUse(nil)},
		{name: "daemon's CPU, echoed UDP", unit: "%", once: true, target: noTarget, trial: cpuUse(&lab.UDPOptions{Interval: udpInterval})},
		{name: "daemon's CPU, one-way UDP", unit: "%", once: true, target: noTarget, trial: cpuUse(&lab.UDPOptions{Interval: udpInterval, OneWay: true})},
	}
}

func startUp(ctx context.Context, l *lab.Lab) (float64, error) {
	began := time.Now()
	err := l.Protect(ctx)
	return milliseconds(time.Since(began)), err
}

// lostDuring counts the datagrams that an echoed stream loses while something is done.
func lostDuring(ctx context.Context, l *lab.Lab, action func(context.Context, *lab.Lab) error) (float64, error) {
	read, err := udpOutage(ctx, l, l.Nodes[0].Ports[0], l.Nodes[1].Ports[0])
	if err != nil {
		return 0, err
	}
	if _, err := read(); err != nil {
		return 0, err
	}
	if err := action(ctx, l); err != nil {
		return 0, err
	}
	outage, err := read()
	return float64(outage / udpInterval), err
}

func lostAtFirstStart(ctx context.Context, l *lab.Lab) (float64, error) {
	return lostDuring(ctx, l, func(ctx context.Context, l *lab.Lab) error { return l.Protect(ctx) })
}

func lostOnBackup(action func(context.Context, *lab.Lab) error) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		if err := errors.Join(l.Protect(ctx), l.Nodes[0].Ports[0].Cut()); err != nil {
			return 0, err
		}
		return lostDuring(ctx, l, action)
	}
}

func failBack(ctx context.Context, l *lab.Lab) error {
	return errors.Join(l.Nodes[0].Ports[0].Plug(), l.AwaitHome(ctx))
}

func restartBoth(ctx context.Context, l *lab.Lab) error {
	for _, node := range append(l.Nodes, l.Nodes...) {
		node.Kill()
		if err := errors.Join(node.StartDaemon(), lab.Pause(ctx, 300*time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}

// movesDuring counts both nodes' moves while TCP, echoed UDP and one-way UDP flow.
func movesDuring(action func(context.Context, *lab.Lab) error) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		from, to, err := withNicd(ctx, l)
		if err != nil {
			return 0, err
		}
		_, echoedErr := l.StartUDP(from, to, lab.UDPOptions{Interval: udpInterval})
		_, oneWayErr := l.StartUDP(to.Node.Ports[1], from.Node.Ports[1], lab.UDPOptions{Interval: time.Millisecond, OneWay: true})
		_, tcpErr := l.StartTCP(ctx, from.Node, to, time.Millisecond)
		if err := errors.Join(echoedErr, oneWayErr, tcpErr, action(ctx, l)); err != nil {
			return 0, err
		}
		moves := 0
		for _, node := range l.Nodes {
			status, err := node.Client().Status(ctx)
			if err != nil {
				return 0, err
			}
			moves += status.Moves
		}
		return float64(moves), nil
	}
}

func (b *bench) stressCPU(ctx context.Context, l *lab.Lab) error {
	stress := exec.CommandContext(ctx, "stress-ng", "--cpu", "8", "--timeout", fmt.Sprintf("%.0f", b.steady.Seconds()))
	stress.Dir = l.Dir
	return stress.Run()
}

func stopInTurn(ctx context.Context, l *lab.Lab) error {
	for _, node := range l.Nodes {
		daemon := node.Process()
		if err := errors.Join(daemon.Signal(syscall.SIGSTOP), lab.Pause(ctx, 3*time.Second), daemon.Signal(syscall.SIGCONT), lab.Pause(ctx, time.Second)); err != nil {
			return err
		}
	}
	return nil
}

// cpuUse measures the sender's daemon, as a share of one core.
func cpuUse(traffic *lab.UDPOptions) trial {
	const period = 10 * time.Second
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		from, to, err := withNicd(ctx, l)
		if err == nil && traffic != nil {
			_, err = l.StartUDP(from, to, *traffic)
		}
		if err != nil {
			return 0, err
		}
		before, beforeErr := cpuTime(from.Node.Process())
		pauseErr := lab.Pause(ctx, period)
		after, afterErr := cpuTime(from.Node.Process())
		return 100 * float64(after-before) / float64(period), errors.Join(beforeErr, pauseErr, afterErr)
	}
}

// cpuTime reads a process's CPU clock, which unlike /proc is exact.
func cpuTime(process *os.Process) (time.Duration, error) {
	const schedulerClock = 2
	var used unix.Timespec
	err := unix.ClockGettime(int32(^process.Pid<<3|schedulerClock), &used)
	return time.Duration(used.Nano()), err
}
