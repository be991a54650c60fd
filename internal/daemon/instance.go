package daemon

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/kernel"
	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/kernel/routes"
	"github.com/nicd/nicd/internal/peer"
	"github.com/nicd/nicd/internal/peer/rpc"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/store/etcd"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
)

// An instance is the parts of the daemon that depend on how one configuration numbers its peers and paths. A reload
// prepares a new instance while the old instance runs, and then has the new instance take over.
type instance struct {
	*daemon
	*loadedConfig
	paths

	// syncer is nil without etcd.
	syncer          *etcd.Syncer
	managerSettings switchover.Settings
	rpcConfig       *rpc.Config
	watch           *portWatch
	sockets         *peer.Sockets
	timer           *timer
	// reconciler is nil until takeOver.
	reconciler *kernel.Reconciler
	// hasAttached says that the ports have this instance's programs.
	hasAttached bool
	adopted     int
	// isRollback says that no other configuration is left to try, so a fault in the kernel is retried and is no error.
	isRollback bool

	// A failover needs the urgent tasks, so a reload stops them last and starts them first.
	urgent, routine *tasks

	// The daemon's lock guards the rest, and also the sending methods of sockets.
	ports []linkstate.Port
	due   time.Time
	// stuck marks the ports whose transmit queue has stopped.
	stuck map[int]bool
	// kernelRates are by device, and then by queue.
	kernelRates map[string][]int64
	// unrouted are the updates that the reconciler gets at routesDue.
	unrouted  []failover.ForwardingUpdate
	routesDue time.Time
}

// prepare builds an instance. It disturbs neither the kernel's network state nor the old instance, which may be nil.
func (d *daemon) prepare(
	ctx context.Context, loaded *loadedConfig, syncer *etcd.Syncer, old *instance,
) (*instance, error) {
	in := &instance{
		daemon: d, loadedConfig: loaded, paths: newPaths(), syncer: syncer,
		urgent: d.newTasks(ctx), routine: d.newTasks(ctx),
	}
	in.managerSettings = in.newManagerSettings()
	if old == nil {
		old = &instance{}
	}
	if err := in.openParts(ctx, old); err != nil {
		in.close(old.watch)
		return nil, err
	}
	return in, nil
}

func (in *instance) openParts(ctx context.Context, old *instance) (err error) {
	options := peer.Options{
		Port: in.config.Port, DSCP: in.config.DSCP, Mark: routes.OwnMark, Keys: in.keys,
		Gateway: in.gatewayWithoutARP,
	}
	if in.sockets, err = peer.Open(in.view, options, old.sockets); err != nil {
		return err
	}
	if in.rpcConfig, err = rpc.NewConfig(in.view, in.keys); err != nil {
		return err
	}
	if in.timer, err = newTimer(); err != nil {
		return err
	}
	in.watch, err = in.watchPorts(ctx, in.view.Self, old.watch)
	return err
}

// prepareChecked is prepare for a configuration that has not run before. It refuses a configuration that fails
// kernel.Check.
func (d *daemon) prepareChecked(
	ctx context.Context, loaded *loadedConfig, syncer *etcd.Syncer, old *instance,
) (*instance, error) {
	in, err := d.prepare(ctx, loaded, syncer, old)
	if err != nil {
		return nil, err
	}
	if err := kernel.Check(in.view, in.latestPorts(), in.kernelOptions()); err != nil {
		in.close(cmp.Or(old, &instance{}).watch)
		return nil, err
	}
	return in, nil
}

func (in *instance) kernelOptions() kernel.Options {
	return kernel.Options{
		TableBase: in.config.TableBase, Dirs: in.kernelDirs(), Share: in.sharing(),
		Observe: in.Observe, Routed: in.noteRoute, DetourBan: in.noteDetourBan,
	}
}

// takeOver ends the old instance, which may be nil, and returns once the kernel is set up and events are being handled.
// If it fails, this instance is left for another to take over, or to be stopped.
//
// No event is handled from when the old instance stops until the engine has the new view. Programs that are newly
// loaded must be attached within that time, since probes are answered into the maps of those that are attached.
func (in *instance) takeOver(old *instance) error {
	keepsPrograms := old != nil && old.hasAttached && in.datapath.Serves(in.view, in.datapathOptions())
	if old != nil {
		old.routine.stop()
		old.reconciler.Close()
		old.stopEvents()
		in.sockets.Continue(old.sockets)
		defer old.close(in.watch)
	}
	if err := in.configureDataPlane(); err != nil {
		return err
	}
	in.bind(in.latestPorts())
	in.reconciler = kernel.New(in.view, in.ports, in.datapath, in.kernelOptions())
	if !keepsPrograms {
		if err := in.startKernel(old == nil); err != nil {
			return err
		}
	}
	if err := in.startEvents(); err != nil {
		return err
	}
	// If only the peers have changed, the kernel has nothing to refuse, so the reconciler starts in the background.
	if keepsPrograms && in.hasPortsOf(old) {
		in.hasAttached = true
	} else if keepsPrograms {
		if err := in.startKernel(false); err != nil {
			return err
		}
	}
	in.startRoutine()
	in.warnOfRights(old)
	return nil
}

func (in *instance) warnOfRights(old *instance) {
	if err := in.rights().Check(); err != nil && (old == nil || old.rights() != in.rights()) {
		in.warnf("%v", err)
	}
}

// hasPortsOf reports whether two instances configure this node's ports, tables and queues alike.
func (in *instance) hasPortsOf(other *instance) bool {
	return in.config.TableBase == other.config.TableBase && reflect.DeepEqual(in.view.Self, other.view.Self) &&
		reflect.DeepEqual(in.sharing(), other.sharing())
}

// startKernel attaches the programs. The programs get the links' paths first, so that they can take over from earlier
// programs.
func (in *instance) startKernel(isFirst bool) error {
	if err := in.reconciler.Open(); err != nil {
		return err
	}
	if isFirst && in.Observe {
		if err := in.stopSteering(); err != nil {
			return err
		}
	}
	if isFirst {
		// The first release tuned open connections through its routes, so tune them before those routes are removed.
		for link := range in.steeredLinks() {
			in.setPeering(link, in.datapath.Peering(link))
		}
	}
	if err := in.reconciler.Start(); err != nil && !in.isRollback {
		return err
	}
	in.hasAttached = true
	in.keepRecord()
	return nil
}

// startEvents gives the engine and the manager this instance's view, and makes this instance the current one.
func (in *instance) startEvents() error {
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
		SampleCounts: in.sampleCounts,
		Damping:      in.datapath.Damping,
	}
	steered := in.steeredLinks()
	in.adopted = len(steered)
	in.handle(func() {
		if in.engine == nil {
			in.engine = failover.New(time.Now(), in.view, settings, in.ports, steered)
		} else {
			in.engine.Reconfigure(time.Now(), in.view, settings, in.ports)
		}
		in.engine.SetRDMA(time.Now(), in.watch.rdmaPorts)
		in.configureManager()
		in.current = in
		in.handlePorts(in.watch.ports)
	})
	in.urgent.Go(func(ctx context.Context) error { return in.datapath.Watch(ctx, locked(in.daemon, in.handleAlarm)) })
	in.urgent.Go(func(ctx context.Context) error {
		return in.sockets.Receive(ctx, locked(in.daemon, in.handleDatagrams))
	})
	in.urgent.Go(in.sockets.RunSender)
	in.urgent.Go(func(ctx context.Context) error { return in.timer.run(ctx, func() { in.handle(in.timer.expired) }) })
	return nil
}

func (in *instance) startRoutine() {
	in.routine.Go(func(ctx context.Context) error {
		return in.reconciler.Run(ctx, kernel.Reporters{Failing: in.reportKernelError, Repaired: in.reportRepair})
	})
	in.routine.Go(in.runSlowEvents)
	in.routine.Go(in.watchQueues)
	in.routine.Go(in.watchStuckQueues)
	if in.syncer != nil {
		in.routine.Go(in.awaitMembers)
	}
	if address := in.config.MetricsAddress; address != "" {
		in.routine.Go(func(ctx context.Context) error { return in.metrics.Serve(ctx, address, in.reportMetricsError) })
	}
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

// stopEvents stops the handling of events, and reports whether this instance was the current one. Events then wait in
// the kernel's queues, and the manager's work in the manager's queue.
func (in *instance) stopEvents() (wasCurrent bool) {
	in.urgent.stop()
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.current != in {
		return false
	}
	in.current = nil
	in.announceSettled(in.engine.Flush(time.Now()))
	return true
}

// stop ends the last instance, and writes its pending routes and records.
func (in *instance) stop() {
	in.routine.stop()
	if in.stopEvents() && in.hasAttached {
		in.route()
		if err := in.reconciler.Flush(); err != nil {
			in.announcef(api.EventKernelError, "cannot update the kernel: %v", err)
		}
	}
	in.reconciler.Stop()
	in.close(nil)
	in.handle(func() {
		if in.manager != nil && in.manager.Unsaved() {
			in.storeRecords(in.manager.Records())
		}
	})
}

// close releases what prepare has opened, except a watch that another instance shares.
func (in *instance) close(shared *portWatch) {
	in.urgent.stop()
	in.routine.stop()
	if in.sockets != nil {
		in.sockets.Close()
	}
	if in.timer != nil {
		in.timer.close()
	}
	if in.watch != nil && in.watch != shared {
		in.watch.close()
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
