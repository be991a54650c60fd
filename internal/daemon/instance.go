package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/etcd"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/host"
	"github.com/nicd/nicd/internal/mesh"
	"github.com/nicd/nicd/internal/portwatch"
	"github.com/nicd/nicd/internal/shaping"
	"github.com/nicd/nicd/internal/steering"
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

	watcher   *portwatch.Watcher
	datapath  *bpf.Datapath
	transport *transport.Transport
	steerer   *steering.Steerer
	timer     *timer
	adopted   int

	mu      sync.Mutex // held for a turn; guards this group, the board, and what is sent by the transport
	engine  *failover.Engine
	ports   []linkstate.Port
	due     time.Time
	stopped bool
	// kernelRates are by device, and then by queue.
	kernelRates map[string][]int64
	// unrouted are courses that the steerer gets at routesDue.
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
	in := &instance{daemon: d, setup: s, paths: newPaths(s.view)}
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
		return in.steerer.Run(ctx, steering.Reporters{Failing: in.reportKernelError, Repaired: in.reportRepair})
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

func (in *instance) reportRepair(damage steering.Damage) {
	in.announcef(api.EventRepaired, "%v", damage)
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
	bootID, err := host.BootID()
	if err != nil {
		return err
	}
	steerer, adopted, err := steering.Open(in.view, ports, steering.Options{
		RulePriority: in.config.RulePriority, TableBase: in.config.TableBase, RTOMin: in.config.RTOMin,
		StateDir: in.StateDir, Datapath: in.datapath, Observe: in.Observe, Routed: in.noteRoute, Share: in.sharing(),
	})
	if err != nil {
		return err
	}
	in.steerer, in.adopted, in.closers = steerer, len(adopted), append(in.closers, steerer.Close)

	if in.Observe {
		if adopted, err = nil, checkNoDetour(in.view, adopted); err != nil {
			return err
		}
	}
	// The new programs must know the links' paths before they take over from the old.
	in.bind(ports)
	for link, forwarding := range adopted {
		in.datapath.Steer(int(link), int(forwarding.Active), int(forwarding.Standby))
	}
	if err := steerer.Start(); err != nil {
		return err
	}
	in.engine = failover.New(time.Now(), in.view, failover.Settings{
		Hello: wire.Hello{BootID: bootID, Version: host.Version(), Config: in.config.Digest()}, Role: in.role(),
		Silence: in.config.Silence, HoldDown: in.config.HoldDown, AutoFailback: in.config.AutoFailback, Ranking: in.config.Ranking,
		Evidence: func(path cluster.PathID) linkstate.Evidence { return in.datapath.Evidence(int(path)) },
		Tally:    in.tally,
	}, ports, adopted)
	in.openBoard(stored)
	return nil
}

// openParts opens all that changes nothing in the kernel's network state.
func (in *instance) openParts() (ports []linkstate.Port, err error) {
	pairs := make([]bpf.Pair, len(in.view.Paths))
	for i := range in.view.PathIDs() {
		pairs[i] = bpf.Pair{Local: in.view.Local(i).Address, Remote: in.view.Remote(i).Address, Peer: uint32(in.view.Paths[i].Peer)}
	}
	// The delay adds to an outage, but it also sets how often a busy path's timer fires.
	// The rest after an alarm is then just shorter than the wait for its probe, so one-way traffic costs one wake-up a probe.
	alarmDelay := in.config.Silence / 12
	if in.datapath, err = bpf.Load(pairs, bpf.Options{Port: in.config.Port, AlarmDelay: alarmDelay, Classes: shaping.Classes(in.sharing(), steering.BypassMark)}); err != nil {
		return nil, err
	}
	in.closers = append(in.closers, func() { in.datapath.Close() })

	options := transport.Options{Port: in.config.Port, DSCP: in.config.DSCP, Mark: steering.BypassMark, Keys: in.keys}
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
	if flushErr := in.steerer.Flush(); flushErr != nil {
		in.announcef(api.EventKernelError, "cannot update the kernel: %v", flushErr)
	}
	in.announce(in.engine.Flush(time.Now())...)
	in.earlierMoves += in.engine.Moves()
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

func checkNoDetour(view *cluster.View, adopted map[cluster.LinkID]cluster.Forwarding) error {
	for link, forwarding := range adopted {
		if forwarding.Active != view.Home(link) {
			return errors.New("an earlier nicd has links on a backup, which they would lose if this one only observed")
		}
	}
	return nil
}
