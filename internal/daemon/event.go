package daemon

import (
	"context"
	"net/netip"
	"time"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/peer"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/linkstate"
)

const (
	// A turn that is this late has been stopped or starved, and an operator should know.
	stallAfter = time.Second
	// A move needs no route, but its link's fallback routes are looked at again, which takes a core. That waits
	// this long for a runtime that has to hear of the move, and up to this long for the peers.
	runtimesFirst = 500 * time.Microsecond
	updatesFirst  = 50 * time.Millisecond
)

// handle gives the engine and the board to one event, and then does all that follows from it. Nothing that it calls can block.
// It runs on the goroutine that saw the event, since waking another would cost more than the work.
// While no instance is current, nothing follows from the event.
func (d *daemon) handle(event func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.current != nil {
		d.current.checkStall()
	}
	event()
	if d.current != nil {
		d.current.finishEvent()
	}
}

func (in *instance) checkStall() {
	if late := time.Since(in.due); !in.due.IsZero() && late > stallAfter {
		in.announcef(api.EventStalled, "the daemon did not run for %v; that is no fault of any link",
			late.Round(100*time.Millisecond))
	}
}

func (in *instance) finishEvent() {
	for in.step(); in.runManager(); {
		in.step()
	}
	in.due = schedule.Earliest(in.routesDue, schedule.Earliest(in.engine.Due(), in.manager.Due()))
	in.timer.set(in.due)
	if now := time.Now(); !in.due.IsZero() && in.due.Before(now) { // a backlog is no stall
		in.due = now
	}
}

// locked drops nothing: while a handler waits for its turn, events wait in the kernel's own queues.
func locked[T any](d *daemon, handle func(T)) func(T) {
	return func(event T) { d.handle(func() { handle(event) }) }
}

// runSlowEvents takes the turns that are in no hurry.
func (in *instance) runSlowEvents(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-in.kernelReported:
			in.handle(in.takeKernelReports)
		case query := <-in.queries:
			in.mu.Lock() // a query changes nothing, so nothing follows from it
			query(in)
			in.mu.Unlock()
		case <-in.notifier.watchdog:
			in.handle(in.notifier.alive)
		}
	}
}

// step acts first and reports afterwards.
func (in *instance) step() {
	work := in.engine.Step(time.Now())
	if in.Observe {
		work.Updates = nil
		work.Alternates = nil
		work.Reports = nil
		work.Unresolved = nil
	}
	for _, update := range work.Peerings {
		in.setPeering(update.Link, update.Peering)
	}
	// This write to shared memory moves the packets.
	for _, update := range work.Updates {
		in.datapath.Steer(update.Link, update.Forwarding)
	}
	for _, update := range work.Alternates {
		in.datapath.SetAlternates(update.Link, update.Alternates)
	}
	toldRuntime := in.manager.Report(work.Reports)
	in.send(work)
	for _, update := range work.Dampings {
		in.datapath.SetDamping(update.Path, update.Damping)
	}
	now := time.Now()
	in.announceSettled(in.engine.Done(now))
	if in.unrouted == nil && len(work.Updates) > 0 {
		in.routesDue = now
		if toldRuntime {
			in.routesDue = now.Add(runtimesFirst)
		}
	}
	in.unrouted = append(in.unrouted, work.Updates...)
	if late := now.Sub(in.routesDue); late >= updatesFirst || late >= 0 && !in.engine.Behind() {
		in.route()
	}
}

func (in *instance) route() {
	for _, s := range in.unrouted {
		in.reconciler.SetForwarding(s.Link, s.Forwarding)
	}
	in.unrouted, in.routesDue = nil, time.Time{}
}

func (in *instance) handlePorts(ports []linkstate.Port) {
	in.bind(ports)
	in.devices = map[netip.Addr]int{}
	for i, port := range ports {
		in.devices[in.view.Self.Ports[i].Address] = port.Index
	}
	in.engine.SetPorts(time.Now(), ports)
	in.reconciler.SetPorts(ports)
}

func (in *instance) handleAlarm(alarm bpf.Alarm) {
	if port := in.ports[in.view.Paths[alarm.Path].Local]; alarm.NoCarrier && port.State == linkstate.PortUp {
		in.watch.devices.Recheck(port.Index)
	}
	in.engine.Alarm(time.Now(), alarm.Path)
}

func (in *instance) handleArrivals(arrivals []peer.Datagram) {
	for _, arrival := range arrivals {
		in.handleArrival(arrival)
	}
}

func (in *instance) handleArrival(arrival peer.Datagram) {
	now := time.Now()
	if arrival.Unauthentic {
		in.engine.Unauthentic(now, arrival.Peer)
		return
	}
	verdict := in.sockets.Admit(arrival)
	if proof := arrival.Message.Proof; proof != nil && !in.acceptsDetours(proof) {
		arrival.Message.Proof = nil
	}
	if verdict == wire.Accept || verdict == wire.AcceptNew {
		in.engine.Receive(now, arrival.Peer, in.arrivalOf(arrival), arrival.Message)
	}
	if verdict == wire.AcceptNew {
		in.engine.Reconnected(now, arrival.Peer)
	}
}
