// Package daemon wires the deciding code to the kernel, the peers, the control socket and systemd.
package daemon

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sync/errgroup"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/bpf/rto"
	"github.com/nicd/nicd/hdc/server"
	"github.com/nicd/nicd/hdc/server/verbs"
	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/daemon/logging"
	"github.com/nicd/nicd/internal/daemon/metrics"
	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/store"
	"github.com/nicd/nicd/internal/support/wake"
	"github.com/nicd/nicd/linkstate/ethtool"
)

// Options come from the command line.
type Options struct {
	ConfigPath string
	// Node is empty if the daemon is to find itself by its addresses.
	Node             string
	RunDir, StateDir string
	// Sysfs is where to look for RDMA devices.
	Sysfs string
	// Observe has the daemon report the moves that it would make, and make none.
	Observe bool
	Log     *logging.Logger
	// Hangups ask for the configuration to be read again.
	Hangups <-chan os.Signal
}

// A daemon holds the parts that outlive a reload.
type daemon struct {
	Options
	lifetime
	loop      *loop
	events    *announcer
	notifier  *notifier
	plane     *dataPlane
	switching *switching
	takeovers *takeoverIO
	disk      *disk
	ifindexes *ifindexTable
	coverage  *coverage
	status    *statusReader
	queries   queryQueue
	// membersDue tells the supervisor to take a change of members.
	membersDue wake.Signal
}

// Run runs the daemon until ctx ends. Traffic stays where it is afterwards.
func Run(ctx context.Context, options Options) error {
	first, err := awaitConfig(ctx, options)
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	if err := bpf.CheckAllowed(); err != nil {
		return err
	}
	claim, err := host.ClaimNamespace()
	if err != nil {
		return err
	}
	defer claim.Close()
	listener, err := control.Listen(options.RunDir)
	if err != nil {
		return err
	}
	defer listener.Close()
	hdcSocket, err := server.Listen(options.RunDir)
	if err != nil {
		return err
	}
	defer hdcSocket.Close()
	verbsSocket, err := verbs.Listen(options.RunDir)
	if err != nil {
		return err
	}
	defer verbsSocket.Close()

	tuner, err := rto.Open()
	if err != nil {
		return err
	}
	d := newDaemon(options, tuner)
	defer d.plane.close()
	defer d.takeovers.close()
	stored, err := store.Load(options.StateDir)
	if err != nil {
		return err
	}
	d.switching = newSwitching(d.loop, hdcSocket, verbsSocket, stored)
	d.coverage.counts, err = bpf.NewCoverage()
	if err != nil {
		return err
	}
	defer d.coverage.counts.Close()
	timer, err := newTimer()
	if err != nil {
		return err
	}
	defer timer.close()
	d.loop.timer = timer
	d.disk.writer = store.NewWriter(d.disk.report)
	defer d.disk.writer.Close()
	return d.run(ctx, listener, first)
}

// newDaemon joins the parts to each other. Run then gives them what must be opened and closed.
func newDaemon(options Options, tuner *rto.Tuner) *daemon {
	d := &daemon{Options: options, notifier: newNotifier(), queries: make(queryQueue), membersDue: wake.New()}
	d.events = &announcer{observe: options.Observe, log: options.Log, notifier: d.notifier}
	d.loop = &loop{events: d.events, observe: options.Observe}
	d.plane = &dataPlane{tuner: tuner, events: d.events}
	d.takeovers = newTakeoverIO(d.plane, d.events)
	d.disk = &disk{runDir: options.RunDir, stateDir: options.StateDir, events: d.events}
	d.ifindexes = &ifindexTable{loop: d.loop}
	d.coverage = &coverage{loop: d.loop, ifindexes: d.ifindexes}
	d.status = &statusReader{queries: d.queries, coverage: d.coverage, disk: d.disk}
	dropped := map[string]func() int64{"log": options.Log.Dropped, "watcher": d.events.feed.Dropped}
	d.events.metrics = metrics.New(d.status.snapshot, dropped)
	return d
}

// run runs the goroutines that last as long as the daemon, and waits for them.
func (d *daemon) run(asked context.Context, listener *localsock.Listener, first *loadedConfig) error {
	ctx, stop := context.WithCancel(context.WithoutCancel(asked))
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	ctx, d.fail = context.WithCancelCause(ctx)
	defer d.fail(nil)
	d.stopping = ctx.Done()
	s := &supervisor{daemon: d, leaveRequests: make(chan leaveRequest), reloads: make(chan chan<- reloadResult)}
	c := &controller{
		daemon: d, drivers: make(ethtool.LinkDownReason), leaveRequests: s.leaveRequests, reloads: s.reloads,
	}
	controlServer := control.Server{Daemon: c, Feed: &d.events.feed, Metrics: d.events.metrics}
	group.Go(func() error { return controlServer.Serve(ctx, listener) })
	group.Go(func() error { return d.notifier.run(ctx, d.status.snapshot) })
	group.Go(func() error { return c.drivers.Run(ctx) })
	group.Go(func() error {
		d.plane.tuner.Run(ctx, func(err error) { d.events.warnf("%v", err) })
		return nil
	})
	group.Go(func() error { return s.run(ctx, first) })
	group.Go(func() error {
		select {
		case <-asked.Done():
			d.switching.programActivity.AwaitQuiet()
			stop()
		case <-ctx.Done():
		}
		return nil
	})
	if err := group.Wait(); !errors.Is(err, errLeft) {
		return err
	}
	return nil
}
