package main

import (
	"context"
	"errors"
	"os/exec"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

func restartFigures() []figure {
	return []figure{
		{name: "two new daemons protected after", unit: " ms", target: 1000, trial: startUp},
		{name: "lost as nicd first starts", trial: lostAtFirstStart, target: noTarget},
		{name: "lost in a failback", trial: lostOnBackup(failBack)},
		{
			name: "lost in 50 failbacks, starved sender", runs: 1, trial: lostWhileStarved,
			spec: lab.Spec{IPv6: true, Settings: "[failback]\nhold_down = \"0s\"\n"},
		},
		{name: "lost in kills and restarts on a backup", trial: lostOnBackup(restartBoth)},
		{name: "false moves, each daemon stopped for 3 s", runs: 1, trial: movesWhileStopped},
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

// lostWhileStarved has other programs take the sender's core away, also in the middle of a call to send.
func lostWhileStarved(ctx context.Context, l *lab.Lab) (lost float64, _ error) {
	home := l.Nodes[0].Ports[0]
	stress := exec.Command("stress-ng", "--cpu", "8", "--switch", "2", "--timeout", "0")
	stress.Dir = l.Dir
	if err := errors.Join(l.Protect(ctx), l.StartUntilClose(l.Fabric, stress)); err != nil {
		return 0, err
	}
	read, err := udpOutage(ctx, l, home, l.Nodes[1].Ports[0])
	isOnBackup := func() bool {
		status, err := l.Nodes[0].Client().Status(ctx)
		return err == nil && status.Links[0].OnBackup
	}
	for i := 0; i < 50 && err == nil; i++ {
		faultErr := errors.Join(home.Cut(), lab.Await(ctx, isOnBackup))
		_, beforeErr := read()
		repairErr := failBack(ctx, l)
		outage, afterErr := read()
		lost += float64(outage / udpInterval)
		err = errors.Join(faultErr, beforeErr, repairErr, afterErr)
	}
	return lost, err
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
