package main

import (
	"context"
	"errors"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

func restartFigures() []figure {
	return []figure{
		{name: "two new daemons protected after", unit: " ms", target: 1000, trial: startUp},
		{name: "lost as nicd first starts", trial: lostAtFirstStart, target: noTarget},
		{name: "lost in a failback", trial: lostOnBackup(failBack)},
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

func restartBoth(ctx context.Context, l *lab.Lab) error {
	for _, node := range append(l.Nodes, l.Nodes...) {
		node.Kill()
		if err := errors.Join(node.StartDaemon(), lab.Pause(ctx, 300*time.Millisecond)); err != nil {
			return err
		}
	}
	return nil
}
