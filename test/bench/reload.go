package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/netip"
	"os"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/crowd"
)

const oneMorePeer = `
[[node]]
name = "newcomer"
port = [{ address = "10.0.9.9", rail = "r0" }, { address = "10.1.9.9", rail = "r1" }]
`

func reloadFigures() []figure {
	return []figure{
		{
			name: "reload, UDP outage, silent", unit: " ms", target: 10, trial: faultDuringReload,
			rivals: []rival{{name: "with no reload", trial: silent.trial(withNicd, punctualOutage)}},
		},
		{
			name: "restart, UDP outage, silent", unit: " ms", target: 10, trial: faultDuringRestart,
			rivals: []rival{{name: "with no restart", trial: silent.trial(withNicd, punctualOutage)}},
		},
		{
			name: "reload, one more peer among 1024", runs: 3, spec: lab.Spec{Rails: 8},
			survey: withCrowd(1025, addPeer), rows: []figure{
				{name: "reload, one more peer among 1024: taken up after", unit: " ms", target: 100},
				{name: "    its links protected after", unit: " ms", target: noTarget},
				{name: "    links moved, or no longer protected"},
			},
		},
		{
			name: "cost, daemon's CPU, 1000 route changes a second", unit: "%", runs: 3, target: 2,
			trial: costOfRouteChanges,
		},
	}
}

// punctualOutage is udpOutage with this process at real-time priority, until the lab is closed. Two busy daemons would
// otherwise starve the stream's ends. Those then catch up in a burst, and lost datagrams no longer stand for time.
func punctualOutage(ctx context.Context, l *lab.Lab, from, to *lab.Port) (func() (time.Duration, error), error) {
	read, err := udpOutage(ctx, l, from, to)
	l.OnClose(func() { _ = scheduleThreads(unix.SchedAttr{Policy: unix.SCHED_NORMAL}) })
	realTime := unix.SchedAttr{Policy: unix.SCHED_RR, Priority: 1, Flags: unix.SCHED_FLAG_RESET_ON_FORK}
	// New threads do not inherit the priority, so the stream must have started those that it needs.
	return read, errors.Join(err, lab.Pause(ctx, 20*time.Millisecond), scheduleThreads(realTime))
}

func scheduleThreads(attributes unix.SchedAttr) error {
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if setErr := unix.SchedSetAttr(id, &attributes, 0); !errors.Is(setErr, unix.ESRCH) {
			err = errors.Join(err, setErr)
		}
	}
	return err
}

// faultDuringReload has both daemons reload, and breaks the path up to 5 ms later. A reload takes about that long.
func faultDuringReload(ctx context.Context, l *lab.Lab) (float64, error) {
	f := silent
	f.inject = func(port *lab.Port) error {
		err := l.WriteConfig(l.Config() + oneMorePeer)
		for _, node := range l.Nodes {
			err = errors.Join(err, node.Process().Signal(syscall.SIGHUP))
		}
		lab.Nap(rand.N(5 * time.Millisecond))
		return errors.Join(err, silent.inject(port))
	}
	return f.trial(withNicd, punctualOutage)(ctx, l)
}

// faultDuringRestart restarts both daemons, and breaks the path up to 300 ms later. It watches until they are back.
func faultDuringRestart(ctx context.Context, l *lab.Lab) (float64, error) {
	const startWithin = 300 * time.Millisecond
	f := silent
	f.inject = func(port *lab.Port) (err error) {
		for _, node := range l.Nodes {
			err = errors.Join(err, node.Stop(), node.StartDaemon())
		}
		return errors.Join(err, lab.Pause(ctx, rand.N(startWithin)), silent.inject(port), lab.Pause(ctx, 2*startWithin))
	}
	return f.trial(withNicd, punctualOutage)(ctx, l)
}

// addPeer takes the crowd's last peer out of the configuration, and times its return.
func addPeer(ctx context.Context, c crowded) ([]float64, error) {
	client, newcomer := c.Nodes[0].Client(), crowd.Name(c.peers-1)
	reload := func() error {
		_, err := client.Reload(ctx)
		return err
	}
	err := errors.Join(c.WriteConfig(crowd.Config(c.Lab, c.peers-1)), reload(), lab.Pause(ctx, 5*time.Second))
	if err := errors.Join(err, c.WriteConfig(crowd.Config(c.Lab, c.peers))); err != nil {
		return nil, err
	}
	began := time.Now()
	reloadErr := reload()
	takenUp := time.Since(began)
	awaitErr := awaitPeer(ctx, c.Nodes[0], newcomer)
	protected := time.Since(began)
	status, err := client.Status(ctx)
	disturbed := status.Moves
	for _, link := range status.Links {
		if !link.Protected {
			disturbed++
		}
	}
	values := []float64{milliseconds(takenUp), milliseconds(protected), float64(disturbed)}
	return values, errors.Join(reloadErr, awaitErr, err)
}

func costOfRouteChanges(ctx context.Context, l *lab.Lab) (float64, error) {
	if err := l.Protect(ctx); err != nil {
		return 0, err
	}
	changing, stop := context.WithCancel(ctx)
	var task sync.WaitGroup
	var changeErr error
	task.Go(func() { changeErr = l.Nodes[0].Do(func() error { return changeRoutes(changing, l) }) })
	shares, err := cpuShares(ctx, 10*time.Second, l.Nodes[0])
	stop()
	task.Wait()
	if err := errors.Join(err, changeErr); err != nil {
		return 0, err
	}
	return shares[0], nil
}

func changeRoutes(ctx context.Context, l *lab.Lab) error {
	route := &netlink.Route{
		Dst: rtnl.IPNet(netip.MustParsePrefix("198.51.100.0/24")),
		Gw:  l.Nodes[0].Ports[0].Address.Next().Next().AsSlice(),
	}
	changes := [2]func(*netlink.Route) error{netlink.RouteAdd, netlink.RouteDel}
	for i, due := 0, time.Now(); ctx.Err() == nil; i, due = i+1, due.Add(time.Millisecond) {
		lab.Nap(max(time.Until(due), 0))
		if err := changes[i%2](route); err != nil {
			return err
		}
	}
	return nil
}
