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
	// stallAfter is the lateness at which the daemon reports that it was stopped or starved.
	stallAfter = time.Second
	// A move needs no route, but the reconciler then checks the link's fallback routes, which occupies a core. That
	// check waits runtimesFirst if a runtime has to hear of the move, and up to updatesFirst for the updates to peers.
	runtimesFirst = 500 * time.Microsecond
	updatesFirst  = 50 * time.Millisecond
)

// handle runs one event under the lock, and then does all the work that follows from the event. Nothing that handle
// calls may block. It runs on the goroutine that saw the event, since waking another would cost more than the work.
// While no instance is current, only the event itself runs.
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

// finishEvent runs the engine and the manager until neither has work, and sets the timer for the next deadline.
func (in *instance) finishEvent() {
	in.step()
	for in.runManager() {
		in.step()
	}
	in.due = schedule.Earliest(in.routesDue, schedule.Earliest(in.engine.Due(), in.manager.Due()))
	in.timer.set(in.due)
	if now := time.Now(); !in.due.IsZero() && in.due.Before(now) { // a backlog of work does not count as a stall
		in.due = now
	}
}

// locked returns a callback that runs handler as an event. No event is dropped: while the callback waits for the lock,
// further events wait in the kernel's queues.
func locked[T any](d *daemon, handler func(T)) func(T) {
	return func(event T) { d.handle(func() { handler(event) }) }
}

// runSlowEvents handles the events that are not urgent: the reconciler's reports, queries and the watchdog.
func (in *instance) runSlowEvents(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-in.kernelReported:
			in.handle(in.takeKernelReports)
		case query := <-in.queries:
			in.mu.Lock() // a query changes nothing, so it needs no call of handle
			query(in)
			in.mu.Unlock()
		case <-in.notifier.watchdog:
			in.handle(in.notifier.alive)
		}
	}
}

// step runs the engine once and carries out its work. Packets are moved first, and the moves reported afterwards.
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
	late := now.Sub(in.routesDue)
	if late >= updatesFirst || late >= 0 && !in.engine.Behind() {
		in.route()
	}
}

// route passes the waiting updates to the reconciler.
func (in *instance) route() {
	for _, update := range in.unrouted {
		in.reconciler.SetForwarding(update.Link, update.Forwarding)
	}
	in.unrouted = nil
	in.routesDue = time.Time{}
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
	port := in.ports[in.view.Paths[alarm.Path].Local]
	if alarm.NoCarrier && port.State == linkstate.PortUp {
		in.watch.devices.Recheck(port.Index)
	}
	in.engine.Alarm(time.Now(), alarm.Path)
}

func (in *instance) handleDatagrams(datagrams []peer.Datagram) {
	for _, datagram := range datagrams {
		in.handleDatagram(datagram)
	}
}

func (in *instance) handleDatagram(datagram peer.Datagram) {
	now := time.Now()
	if datagram.Unauthentic {
		in.engine.Unauthentic(now, datagram.Peer)
		return
	}
	result := in.sockets.Admit(datagram)
	if proof := datagram.Message.Proof; proof != nil && !in.acceptsDetours(proof) {
		datagram.Message.Proof = nil
	}
	if result == wire.Accept || result == wire.AcceptNew {
		in.engine.Receive(now, datagram.Peer, in.arrivalOf(datagram), datagram.Message)
	}
	if result == wire.AcceptNew {
		in.engine.Reconnected(now, datagram.Peer)
	}
}
