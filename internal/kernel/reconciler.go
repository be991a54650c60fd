// Package kernel makes the ports and the routing tables match what the daemon wants.
//
// A Reconciler is handed the whole desired state. It applies that state idempotently, with additions before removals,
// and puts back what other programs remove. All that it installs stays when the process ends.
package kernel

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/routes"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/internal/support/wake"
	"github.com/nicd/nicd/linkstate"
)

const (
	// resyncDelay lets a burst of changes end.
	resyncDelay = 10 * time.Millisecond
	// maxResyncDelay limits the back-off between resyncs. The back-off keeps nicd and another program from undoing each
	// other's changes in a tight loop.
	maxResyncDelay = time.Second
	// restForEachResync is the least rest after a resync, as a multiple of the time that the resync took. In a large
	// cluster a resync is long.
	restForEachResync = 4
	// failuresToReport is how many failures in a row it takes before one is reported. A device that is coming or going
	// makes a write fail once or twice.
	failuresToReport = 5
	// pollInterval is how often tcx programs and gateways are checked, since no event tells of a change to either.
	pollInterval = 2 * time.Second
	// driftSettles is how long drift is gathered, so that one cause gives one report.
	driftSettles = 500 * time.Millisecond
)

// Options say what a Reconciler is to set up.
type Options struct {
	TableBase int
	Dirs      Dirs
	Share     qos.Settings
	// Observe installs the programs and nothing else.
	Observe bool
	// Routed is told whether the host has a route for a path that crosses a router. It must not block.
	Routed func(path cluster.PathID, exists bool)
	// DetourBan is told why a port's traffic must not take a detour, or "" if it may. DetourBan must not block.
	DetourBan func(port int, reason string)
	Takeovers TakeoverOptions
}

// Reporters are called from Run.
type Reporters struct {
	Failing  func(error)
	Repaired func(Drift)
}

// A Reconciler owns nicd's part of the kernel's network state. It writes from a goroutine of its own, because a write
// can wait long for the RTNL lock that a resetting driver holds.
type Reconciler struct {
	options Options
	routes  *routes.Writer
	devices *devices

	mu    sync.Mutex // guards the rest of this group
	ports []linkstate.Port
	// forwardings and silent hold at most one entry for each link or path, so they stay bounded while a write is stuck.
	forwardings  map[cluster.LinkID]cluster.Forwarding
	silent       map[cluster.PathID]bool
	newMACs      map[bpf.MAC]bpf.MAC // the new address, by the old address
	portsChanged time.Time
	replan       bool
	// needsFlush is set from a SetForwarding until the end of the Flush that takes it.
	needsFlush bool
	// routesErr is set from a failed write of routes until a resync has written them all.
	routesErr error
	// routeFailures counts the resyncs in a row that could not write the routes.
	routeFailures int

	changed, drifted, neighboursChanged, ipsecChanged wake.Signal
}

// Check refuses a host on which nicd could not be set up, or would do harm. It changes nothing.
func Check(view *cluster.View, ports []linkstate.Port, options Options) error {
	return errors.Join(
		routes.CheckTables(options.TableBase),
		refuseOverflow(NeighbourTables(view, ports)),
		checkShaping(view, ports, options.Share),
	)
}

// New returns a Reconciler that accepts updates at once, but does no I/O until Open.
func New(view *cluster.View, ports []linkstate.Port, datapath *bpf.Datapath, options Options) *Reconciler {
	children := newChildKeeper(options.Takeovers.Earlier)
	return &Reconciler{
		options: options,
		devices: &devices{
			view: view, datapath: datapath, share: options.Share, reportBan: options.DetourBan,
			observes: options.Observe, attached: map[int]bool{}, bans: map[int]string{},
			takeovers: takeovers{TakeoverOptions: options.Takeovers, children: children},
		},
		ports:       ports,
		forwardings: map[cluster.LinkID]cluster.Forwarding{},
		silent:      map[cluster.PathID]bool{},
		changed:     wake.New(),
		drifted:     wake.New(),

		neighboursChanged: wake.New(),
		ipsecChanged:      wake.New(),
	}
}

// Open reads what an earlier daemon left. The Datapath then has the paths of every link that is being steered.
func (r *Reconciler) Open() (err error) {
	r.devices.undo, err = openUndoLog(r.options.Dirs)
	if err != nil {
		return err
	}
	r.mu.Lock()
	ports := r.ports
	r.mu.Unlock()
	r.routes, err = routes.Open(r.devices.view, ports, routes.Options{
		TableBase: r.options.TableBase, Datapath: r.devices.datapath, Observe: r.options.Observe,
		Routed: r.options.Routed,
	})
	return err
}

// Close releases the sockets, after Run has returned. A Reconciler that is nil, or not open, has none.
func (r *Reconciler) Close() {
	if r != nil && r.routes != nil {
		r.routes.Close()
	}
}

// Stop is Close for the last Reconciler. It also removes what must not outlive the daemon.
func (r *Reconciler) Stop() {
	if r != nil && r.routes != nil {
		r.routes.RemoveSubstitutes()
	}
	r.Close()
}

// SetPorts reports the local ports. It does not block.
func (r *Reconciler) SetPorts(ports []linkstate.Port) {
	r.mu.Lock()
	replan := !slices.EqualFunc(r.ports, ports, sameButForALostCarrier)
	r.ports = ports
	r.portsChanged = time.Now()
	r.replan = r.replan || replan
	r.mu.Unlock()
	if replan {
		r.changed.Send()
		r.drifted.Send() // the kernel sends no event for the IPv4 routes that go with a device
	}
}

// sameButForALostCarrier reports whether a port is unchanged, or has only lost its carrier. A lost carrier removes no
// route, and SetForwarding reports the links that it moves.
func sameButForALostCarrier(before, after linkstate.Port) bool {
	if before.State == linkstate.PortUp && after.State == linkstate.PortNoCarrier {
		before.State = after.State
	}
	return before == after
}

// SetForwarding reports a link's paths. It does not block.
func (r *Reconciler) SetForwarding(link cluster.LinkID, forwarding cluster.Forwarding) {
	r.mu.Lock()
	r.forwardings[link] = forwarding
	r.needsFlush = true
	r.mu.Unlock()
	r.changed.Send()
}

// RoutesPending reports whether some link's fallback routes may not be written yet. It does not block.
func (r *Reconciler) RoutesPending() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.needsFlush || r.routesErr != nil
}

// RoutesErr returns why the fallback routes cannot be written, once that has lasted. It does not block.
func (r *Reconciler) RoutesErr() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.routeFailures < failuresToReport {
		return nil
	}
	return r.routesErr
}

// ProbeNeighbour has the MAC address of a silent path's next hop checked. It does not block.
func (r *Reconciler) ProbeNeighbour(path cluster.PathID) {
	r.mu.Lock()
	r.silent[path] = true
	r.mu.Unlock()
	r.changed.Send()
}

// ReplaceMAC reports that a peer's port has a new MAC address. It does not block.
func (r *Reconciler) ReplaceMAC(before, after bpf.MAC) {
	r.mu.Lock()
	if r.newMACs == nil {
		r.newMACs = map[bpf.MAC]bpf.MAC{}
	}
	r.newMACs[before] = after
	r.mu.Unlock()
	r.changed.Send()
}

// Start sets the kernel up, before Run. It fails on any fault except a device that is down or gone. Run retries
// whatever has failed.
func (r *Reconciler) Start() error {
	err := errors.Join(r.resync(), r.routes.RenewAddresses())
	if err != nil {
		r.drifted.Send()
	}
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENETDOWN) {
		return nil
	}
	return err
}

// resync reads the kernel afresh and applies the desired state. The first release's routes and sysctls stay until all
// that replaces them is in place.
func (r *Reconciler) resync() error {
	r.takeUpdates()
	routesErr := r.routes.Resync()
	r.mu.Lock()
	r.routesErr = routesErr
	r.routeFailures++
	if routesErr == nil {
		r.routeFailures = 0
	}
	r.mu.Unlock()
	if err := errors.Join(routesErr, r.findGateways(), r.devices.resync()); err != nil {
		return err
	}
	if err := r.routes.RemoveVersion1(); err != nil {
		return err
	}
	return r.devices.restoreSysctls()
}

func (r *Reconciler) findGateways() error {
	if !r.options.Takeovers.Protect || len(r.options.Takeovers.Watch) > 0 {
		return nil
	}
	gateways, err := r.routes.DefaultGateways()
	if err == nil {
		r.devices.takeovers.gateways = gateways
	}
	return err
}

// Flush writes whatever has been set and not yet written. It may not be called while Run runs.
func (r *Reconciler) Flush() error {
	if r.routes == nil {
		return nil
	}
	r.takeUpdates()
	err := r.routes.Apply()
	r.mu.Lock()
	r.needsFlush = len(r.forwardings) > 0
	r.routesErr = cmp.Or(err, r.routesErr)
	r.mu.Unlock()
	return err
}

func (r *Reconciler) takeUpdates() {
	r.mu.Lock()
	ports, replan := r.ports, r.replan
	forwardings := r.forwardings
	silent := r.silent
	newMACs := r.newMACs
	r.newMACs = nil
	r.replan = false
	r.forwardings = map[cluster.LinkID]cluster.Forwarding{}
	r.silent = map[cluster.PathID]bool{}
	r.mu.Unlock()

	r.devices.ports = ports
	r.routes.SetPorts(ports, replan)
	for link, forwarding := range forwardings {
		r.routes.SetForwarding(link, forwarding)
	}
	if newMACs != nil {
		r.routes.ReplaceMACs(newMACs)
	}
	for path := range silent {
		r.routes.ProbeNeighbour(path)
	}
}

func (r *Reconciler) drift() Drift {
	return Drift{Rules: r.routes.Removed.Rules, Routes: r.routes.Removed.Routes, Programs: r.devices.reattached}
}

// takeDrift returns and clears the drift. It leaves out the routes if a port has changed lately, since the kernel
// itself drops a device's routes.
func (r *Reconciler) takeDrift() Drift {
	drift := r.drift()
	r.routes.Removed = routes.Removed{}
	r.devices.reattached = 0
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.portsChanged) < 2*maxResyncDelay+driftSettles && drift.Rules == 0 {
		drift.Routes = 0
	}
	return drift
}

// Run keeps the kernel in the desired state until ctx ends. It retries what fails, and reports what goes on failing. It
// calls Open and Start itself if the caller has not.
func (r *Reconciler) Run(ctx context.Context, report Reporters) error {
	for failures := 0; r.routes == nil; {
		err := r.Open()
		if err == nil {
			_ = r.Start() // after a failure, Start has scheduled a resync
			break
		}
		failures = countFailure(failures, err, report.Failing)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(maxResyncDelay):
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return r.routes.WatchRoutes(ctx, r.drifted.Send) })
	group.Go(func() error { return r.routes.WatchNeighbours(ctx, r.neighboursChanged.Send) })
	group.Go(func() error { return watchIPsec(ctx, r.ipsecChanged.Send) })
	group.Go(func() error { return r.devices.takeovers.children.run(ctx, report.Failing) })
	r.neighboursChanged.Send()
	group.Go(func() error {
		r.reconcile(ctx, report)
		return nil
	})
	return group.Wait()
}

// reconcile is the loop that makes all of Run's writes.
func (r *Reconciler) reconcile(ctx context.Context, report Reporters) {
	poll := wake.Aligned(pollInterval)
	var resync, settled <-chan time.Time
	var resynced time.Time
	var took time.Duration
	delay, failures := resyncDelay, 0
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-r.changed:
			err = r.Flush()
		case <-poll:
			poll = wake.Aligned(pollInterval)
			err = errors.Join(r.devices.configure(), r.routes.CheckGateways(r.drifted.Send), r.routes.RenewAddresses())
		case <-r.neighboursChanged:
			r.takeUpdates()
			err = r.routes.SyncNeighbours()
		case <-r.devices.takeovers.children.surveysChanged:
			r.takeUpdates()
			err = r.devices.prepareTakeovers()
		case <-r.ipsecChanged:
			r.takeUpdates()
			err = r.devices.resync()
		case <-settled:
			settled = nil
			if drift := r.takeDrift(); drift != (Drift{}) {
				report.Repaired(drift)
			}
		case <-r.drifted:
			if resync == nil {
				delay = nextDelay(delay, time.Since(resynced))
				resync = time.After(max(delay, restForEachResync*took-time.Since(resynced)))
			}
		case <-resync:
			began := time.Now()
			err = r.resync()
			resync = nil
			resynced = time.Now()
			took = resynced.Sub(began)
			failures = countFailure(failures, err, report.Failing)
		}
		if err != nil {
			r.drifted.Send()
		}
		if settled == nil && r.drift() != (Drift{}) {
			settled = time.After(driftSettles)
		}
	}
}

// countFailure returns how many resyncs in a row have failed.
func countFailure(failures int, err error, report func(error)) int {
	if err == nil {
		return 0
	}
	if failures+1 == failuresToReport {
		report(err)
	}
	return failures + 1
}

// nextDelay doubles the delay while resyncs follow each other closely, and resets the delay after a quiet time.
func nextDelay(last, quiet time.Duration) time.Duration {
	if quiet > 2*last {
		return resyncDelay
	}
	return min(2*last, maxResyncDelay)
}
