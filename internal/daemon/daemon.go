// Package daemon wires the deciding code to the kernel, the peers, the control socket and systemd.
package daemon

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/bpf/rto"
	"github.com/nicd/nicd/hdc/server"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/control/localsock"
	"github.com/nicd/nicd/internal/daemon/logging"
	"github.com/nicd/nicd/internal/daemon/metrics"
	"github.com/nicd/nicd/internal/failover"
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

// A daemon holds the state that outlives a reload.
type daemon struct {
	Options
	feed      control.Feed
	entries   logging.Sequencer
	metrics   *metrics.Metrics
	notifier  *notifier
	hdcSocket *localsock.Listener
	// queries are run, under the lock, by whichever instance is running.
	queries       chan func(*instance)
	leaveRequests chan leaveRequest
	reloads       chan chan<- reloadResult
	// refusedReload is nil unless the last reload failed.
	refusedReload atomic.Pointer[api.Why]
	coverage      coverage
	disk          *store.Writer
	drivers       ethtool.LinkDownReason
	membersDue    wake.Signal
	// leftOut are the members that could not be admitted, as last logged.
	leftOut []string
	// refusedMembers is the latest value of refusedReload that a change of members caused.
	refusedMembers *api.Why
	membersRetry   <-chan time.Time
	etcdRunner     etcdRunner
	dataPlane
	switching
	// fail stops the daemon with an error. stopping is closed once the daemon is to stop.
	fail     context.CancelCauseFunc
	stopping <-chan struct{}

	mu sync.Mutex // is held while an event is handled, and guards the rest
	// current is nil while one instance hands over to the next.
	current *instance
	// devices are the ifindexes of the local ports. The map is replaced, and never changed.
	devices map[netip.Addr]int
	// engine is nil until the first instance has started.
	engine *failover.Engine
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

	d := &daemon{
		Options:       options,
		notifier:      newNotifier(),
		hdcSocket:     hdcSocket,
		queries:       make(chan func(*instance)),
		leaveRequests: make(chan leaveRequest),
		reloads:       make(chan chan<- reloadResult),
		drivers:       make(ethtool.LinkDownReason),
		membersDue:    wake.New(),
	}
	d.tuner, err = rto.Open()
	if err != nil {
		return err
	}
	defer d.closeDataPlane()
	d.stored, err = store.Load(options.StateDir)
	if err != nil {
		return err
	}
	d.coverage.counts, err = bpf.NewCoverage()
	if err != nil {
		return err
	}
	defer d.coverage.counts.Close()
	d.disk = store.NewWriter(d.reportDisk)
	defer d.disk.Close()
	d.metrics = metrics.New(d.snapshot, map[string]func() int64{"log": d.Log.Dropped, "watcher": d.feed.Dropped})
	group, ctx := errgroup.WithContext(ctx)
	ctx, d.fail = context.WithCancelCause(ctx)
	defer d.fail(nil)
	d.stopping = ctx.Done()
	group.Go(func() error { return control.Server{Daemon: d, Feed: &d.feed, Metrics: d.metrics}.Serve(ctx, listener) })
	group.Go(func() error { return d.notifier.run(ctx, d.snapshot) })
	group.Go(func() error { return d.drivers.Run(ctx) })
	group.Go(func() error {
		d.tuner.Run(ctx, func(err error) { d.warnf("%v", err) })
		return nil
	})
	group.Go(func() error { return d.supervise(ctx, first) })
	if err := group.Wait(); !errors.Is(err, errLeft) {
		return err
	}
	return nil
}

// supervise keeps one instance running, and replaces it when the configuration changes.
func (d *daemon) supervise(ctx context.Context, first *loadedConfig) (err error) {
	if d.etcdRunner, err = d.newEtcdRunner(ctx, first); err != nil {
		return err
	}
	defer func() { d.etcdRunner.stop() }()
	if err := d.openSwitching(ctx, first.config.Port); err != nil {
		return err
	}
	defer d.rpc.Close()
	running, err := d.prepareChecked(ctx, first, d.etcdRunner.syncer, nil)
	if err != nil {
		return err
	}
	began := time.Now()
	host.TuneCollector(len(running.view.Paths))
	if err := running.takeOver(nil); err != nil {
		running.stop()
		return err
	}
	defer d.startSwitching(ctx).stop()
	d.etcdRunner.start()
	started := "nicd " + host.Version() + " started as " + running.describe()
	d.announce(api.Event{Time: began, Type: api.EventStarted, Message: started})
	if err := host.RaisePriority(); err != nil {
		d.warnf("running at normal priority, so failovers will be slower under load: %v", err)
	}
	for err == nil && ctx.Err() == nil {
		d.notifier.ready()
		host.TuneCollector(len(running.view.Paths))
		select {
		case <-ctx.Done():
		case leaving := <-d.leaveRequests:
			if err := d.leave(running, leaving); err != nil {
				return err
			}
		case <-d.membersDue:
			running, err = d.takeMembers(ctx, running)
		case <-d.membersRetry:
			running, err = d.takeMembers(ctx, running)
		case <-d.Hangups:
			running, err = d.reload(ctx, running, make(chan reloadResult, 1))
		case result := <-d.reloads:
			running, err = d.reload(ctx, running, result)
		}
	}
	d.notifier.stopping()
	running.stop()
	d.announcef(api.EventStopped, "stopped; traffic stays where it is")
	if failure, hasFailed := errors.AsType[taskFailure](context.Cause(ctx)); hasFailed {
		return failure.error
	}
	return err
}
