package daemon

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/etcd"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/host"
	"github.com/nicd/nicd/internal/kernel"
	"github.com/nicd/nicd/internal/kernel/routes"
	"github.com/nicd/nicd/internal/mesh"
	"github.com/nicd/nicd/internal/portwatch"
	"github.com/nicd/nicd/internal/store"
	"github.com/nicd/nicd/internal/text"
	"github.com/nicd/nicd/internal/transport"
	"github.com/nicd/nicd/internal/wire"
	"github.com/nicd/nicd/linkstate"
)

// An instance is the daemon at work under one configuration.
type instance struct {
	*daemon
	*setup
	switching
	paths

	watcher    *portwatch.Watcher
	transport  *transport.Transport
	reconciler *kernel.Reconciler
	timer      *timer
	adopted    int

	mu      sync.Mutex // held for a turn; guards this group, the engine, the board, and what is sent by the transport
	ports   []linkstate.Port
	due     time.Time
	stopped bool
	// kernelRates are by device, and then by queue.
	kernelRates map[string][]int64
	// unrouted are the updates that the reconciler gets at routesDue.
	unrouted  []failover.ForwardingUpdate
	routesDue time.Time

	closers []func()
	tasks   *errgroup.Group
	cancel  context.CancelFunc
	ended   <-chan struct{} // closed when a task has failed, or the daemon is to stop
}

// start returns once the kernel is set up and events are being handled.
func (d *daemon) start(ctx context.Context, s *setup, keeper *etcd.Keeper) (*instance, error) {
	host.TuneCollector(len(s.view.Paths))
	in := &instance{daemon: d, setup: s, paths: newPaths()}
	in.keeper = keeper
	if err := in.open(); err != nil {
		in.close()
		return nil, err
	}
	ctx, in.cancel = context.WithCancel(ctx)
	in.tasks, ctx = errgroup.WithContext(ctx)
	in.ended = ctx.Done()

	in.turn(func() {})
	in.tasks.Go(func() error { return in.watcher.Run(ctx, inTurn(in, in.handlePorts)) })
	in.tasks.Go(func() error { return in.datapath.Watch(ctx, inTurn(in, in.handleAlarm)) })
	in.tasks.Go(func() error { return in.transport.Receive(ctx, inTurn(in, in.handleArrivals)) })
	in.tasks.Go(func() error { return in.transport.Carry(ctx) })
	in.tasks.Go(func() error { return in.timer.run(ctx, func() { in.turn(in.timer.expired) }) })
	in.tasks.Go(func() error {
		return in.reconciler.Run(ctx, kernel.Reporters{Failing: in.reportKernelError, Repaired: in.reportRepair})
	})
	in.tasks.Go(func() error { return in.attend(ctx) })
	in.tasks.Go(func() error { return in.watchQueues(ctx) })
	in.startSwitching(ctx)
	if in.config.MetricsAddress != "" {
		in.tasks.Go(func() error { return in.metrics.Serve(ctx, in.config.MetricsAddress, in.reportMetricsError) })
	}
	return in, nil
}

func (in *instance) reportKernelError(err error) {
	in.announcef(api.EventKernelError, "cannot update the kernel, and will keep trying: %v", err)
}

func (in *instance) reportMetricsError(err error) {
	in.announcef(api.EventMetricsError, "cannot serve metrics, and will keep trying: %v", err)
}

func (in *instance) reportRepair(drift kernel.Drift) {
	in.announcef(api.EventRepaired, "%v", drift)
}

func (in *instance) open() error {
	stored, err := store.Load(in.StateDir)
	if err != nil {
		return err
	}
	ports, err := in.openParts()
	if err != nil {
		return err
	}
	if err := in.openKernel(ports); err != nil {
		return err
	}
	if err := in.openEngine(ports); err != nil {
		return err
	}
	in.openBoard(stored)
	return nil
}

// openKernel has the programs know the links' paths before they take over from any earlier ones.
func (in *instance) openKernel(ports []linkstate.Port) (err error) {
	options := kernel.Options{
		TableBase: in.config.TableBase, StateDir: in.StateDir, Share: in.sharing(),
		Observe: in.Observe, Routed: in.noteRoute,
	}
	if err := kernel.Check(in.view, ports, options); err != nil {
		return err
	}
	if err := in.configureDataPlane(); err != nil {
		return err
	}
	in.bind(ports)
	in.reconciler, err = kernel.Open(in.view, ports, in.datapath, options)
	if err != nil {
		return err
	}
	in.closers = append(in.closers, in.reconciler.Close)
	if in.Observe {
		if err := in.stopSteering(); err != nil {
			return err
		}
	}
	// Open connections are tuned before the first release's routes go, which did that for them.
	for link := range in.steeredLinks() {
		in.setPeering(link, in.datapath.Peering(link))
	}
	if err := in.reconciler.Start(); err != nil {
		return err
	}
	in.keepRecord()
	return nil
}

func (in *instance) openEngine(ports []linkstate.Port) error {
	bootID, err := host.BootID()
	if err != nil {
		return err
	}
	settings := failover.Settings{
		Hello: wire.Hello{
			BootID: bootID, Version: host.Version(), Config: in.config.Digest(), AckDelay: in.tuner.AckDelay(),
		},
		Role:         in.role(),
		Silence:      in.config.Silence,
		HoldDown:     in.config.HoldDown,
		AutoFailback: in.config.AutoFailback,
		Ranking:      in.config.Ranking,
		Labels:       in.datapath.Labels(),
		Evidence:     in.datapath.Evidence,
		Tally:        in.tally,
	}
	steered := in.steeredLinks()
	in.adopted = len(steered)
	if in.engine == nil {
		in.engine = failover.New(time.Now(), in.view, settings, ports, steered)
	} else {
		in.engine.Reconfigure(time.Now(), in.view, settings, ports)
	}
	return nil
}

// openParts opens all that changes nothing in the kernel's network state.
func (in *instance) openParts() (ports []linkstate.Port, err error) {
	options := transport.Options{
		Port: in.config.Port, DSCP: in.config.DSCP, Mark: routes.OwnMark, Keys: in.keys,
		Gateway: in.gatewayWithoutARP,
	}
	if in.transport, err = transport.Open(in.view, options); err != nil {
		return nil, err
	}
	in.closers = append(in.closers, in.transport.Close)

	if in.mesh, err = mesh.Open(in.view, in.config.Port, in.keys); err != nil {
		return nil, err
	}
	in.closers = append(in.closers, in.mesh.Close)

	if in.timer, err = newTimer(); err != nil {
		return nil, err
	}
	in.closers = append(in.closers, in.timer.close)

	var specs []portwatch.Spec
	for _, port := range in.view.Self.Ports {
		specs = append(specs, portwatch.Spec{Address: port.Address, Device: port.Device})
	}
	if in.watcher, ports, err = portwatch.Open(specs); err != nil {
		return nil, err
	}
	in.closers = append(in.closers, in.watcher.Close)
	return ports, nil
}

// stop ends the tasks, finishes what they had begun, and returns the error of any that failed.
func (in *instance) stop() error {
	in.cancel()
	err := in.tasks.Wait()
	in.mu.Lock()
	defer in.mu.Unlock()
	in.stopped = true
	in.route()
	if flushErr := in.reconciler.Flush(); flushErr != nil {
		in.announcef(api.EventKernelError, "cannot update the kernel: %v", flushErr)
	}
	in.announce(in.engine.Flush(time.Now())...)
	in.close()
	return err
}

func (in *instance) close() {
	for _, closer := range slices.Backward(in.closers) {
		closer()
	}
}

func (in *instance) describe() string {
	description := fmt.Sprintf("node %s with %s and %s",
		in.view.Self.Name, text.Count(len(in.view.Self.Ports), "port"), text.Count(len(in.view.Peers), "peer"))
	if in.adopted > 0 {
		description += ", taking over " + text.Count(in.adopted, "link")
	}
	return description
}

func (in *instance) role() wire.Role {
	if in.Observe {
		return wire.Observing
	}
	return wire.Steering
}
