package daemon

import (
	"context"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/kernel"
)

// takeOver ends the old instance, which may be nil, and returns once the kernel is set up and events are being handled.
// If it fails, this instance is left for another to take over, or to be stopped.
//
// No event is handled from when the old instance stops until the engine has the new view. Programs that are newly
// loaded must be attached within that time, since probes are answered into the maps of those that are attached.
func (in *instance) takeOver(old *instance) error {
	keepsPrograms := old != nil && old.hasAttached && in.plane.datapath.Serves(in.view, in.datapathOptions())
	if old != nil {
		old.routine.stop()
		old.links.reconciler.Close()
		old.stopEvents()
		in.peers.sockets.Continue(old.peers.sockets)
		defer old.close(in.watch)
	}
	if err := in.plane.configure(in.view, in.datapathOptions(), in.minimumRTO()); err != nil {
		return err
	}
	in.peers.bind(in.latestPorts())
	in.links.reconciler = kernel.New(in.view, in.peers.ports, in.plane.datapath, in.kernelOptions())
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
		in.events.warnf("%v", err)
	}
}

// startKernel attaches the programs. The programs get the links' paths first, so that they can take over from earlier
// programs.
func (in *instance) startKernel(isFirst bool) error {
	if err := in.links.reconciler.Open(); err != nil {
		return err
	}
	if isFirst && in.Observe {
		if err := in.links.stopSteering(); err != nil {
			return err
		}
	}
	if isFirst {
		// The first release tuned open connections through its routes, so tune them before those routes are removed.
		for link := range in.links.steeredLinks() {
			in.links.setPeering(link, in.plane.datapath.Peering(link))
		}
	}
	if err := in.links.reconciler.Start(); err != nil && !in.isRollback {
		return err
	}
	in.hasAttached = true
	in.plane.keepRecord()
	return nil
}

// startEvents gives the engine and the manager this instance's view, and makes this instance the current one.
func (in *instance) startEvents() error {
	settings, err := in.engineSettings()
	if err != nil {
		return err
	}
	in.loop.handle(func() {
		if in.loop.engine == nil {
			steered := in.links.steeredLinks()
			in.adopted = len(steered)
			in.loop.engine = failover.New(time.Now(), in.view, settings, in.peers.ports, steered)
		} else {
			in.loop.engine.Reconfigure(time.Now(), in.view, settings, in.peers.ports)
		}
		in.loop.engine.SetRDMA(time.Now(), in.watch.rdmaPorts)
		in.loop.takeovers.Configure(in.takeoverSettings(), in.plane.datapath)
		in.switching.configure(in)
		in.loop.connect(in.outputs)
		in.watch.changed = in.handlePorts
		in.handlePorts(in.watch.ports)
	})
	in.urgent.Go(func(ctx context.Context) error {
		return in.plane.datapath.Watch(ctx, locked(in.loop, in.handleAlarm))
	})
	in.urgent.Go(func(ctx context.Context) error {
		return in.peers.sockets.Receive(ctx, locked(in.loop, in.peers.handleDatagrams))
	})
	in.urgent.Go(in.peers.sockets.RunSender)
	in.urgent.Go(in.loop.runTimer)
	return nil
}

func (in *instance) startRoutine() {
	in.routine.Go(func(ctx context.Context) error {
		reporters := kernel.Reporters{Failing: in.events.reportKernelError, Repaired: in.events.reportDrift}
		return in.links.reconciler.Run(ctx, reporters)
	})
	in.routine.Go(in.runSlowEvents)
	in.routine.Go(in.queues.run)
	in.routine.Go(in.stuck.run)
	if in.syncer != nil {
		in.routine.Go(func(ctx context.Context) error {
			return awaitMembers(ctx, in.syncer, len(in.view.Paths), in.membersDue)
		})
	}
	if address := in.config.MetricsAddress; address != "" {
		in.routine.Go(func(ctx context.Context) error {
			return in.events.metrics.Serve(ctx, address, in.events.reportMetricsError)
		})
	}
}

// stopEvents stops the handling of events, and reports whether this instance was the current one. Events then wait in
// the kernel's queues, and the manager's work in the manager's queue.
func (in *instance) stopEvents() (wasCurrent bool) {
	in.urgent.stop()
	in.loop.withLock(func() {
		wasCurrent = in.loop.disconnect(in.outputs)
		if wasCurrent {
			in.watch.changed = nil
		}
	})
	return wasCurrent
}

// stop ends the last instance, and writes its pending routes and records.
func (in *instance) stop() {
	in.routine.stop()
	if in.stopEvents() && in.hasAttached {
		in.outputs.routes.flush()
		if err := in.links.reconciler.Flush(); err != nil {
			in.events.announcef(api.EventKernelError, "cannot update the kernel: %v", err)
		}
	}
	in.links.reconciler.Stop()
	in.close(nil)
	in.loop.handle(func() {
		if in.loop.manager != nil && in.loop.manager.Unsaved() {
			in.disk.storeRecords(in.loop.manager.Records())
		}
	})
}
