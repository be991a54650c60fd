package daemon

import (
	"context"
	"time"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/schedule"
	"github.com/nicd/nicd/internal/transport"
	"github.com/nicd/nicd/internal/wire"
	"github.com/nicd/nicd/linkstate"
)

const (
	// A loop that is this late has been stopped or starved, and an operator should know.
	stallAfter = time.Second
	// The routes of a move wait this long if a runtime has to hear of it. No packet waits
	// for them, and writing them at real-time priority would keep the runtime off a core.
	runtimesFirst = 500 * time.Microsecond
)

type inputs struct {
	ports    chan []linkstate.Port
	alarms   chan bpf.Alarm
	arrivals chan transport.Arrival
	ticks    chan struct{}
}

func newInputs() inputs {
	return inputs{make(chan []linkstate.Port), make(chan bpf.Alarm), make(chan transport.Arrival), make(chan struct{})}
}

// sender drops nothing: while the loop is busy, events wait in the kernel's own queues.
func sender[T any](ctx context.Context, c chan<- T) func(T) {
	return func(value T) {
		select {
		case c <- value:
		case <-ctx.Done():
		}
	}
}

// loop is the only goroutine that touches the engine and the board. Nothing that it calls can block.
func (in *instance) loop(ctx context.Context, from inputs) error {
	for {
		for in.step(); in.runBoard(); {
			in.step()
		}
		due := schedule.Earliest(in.routesDue, schedule.Earliest(in.engine.Due(), in.board.Due()))
		if err := in.timer.set(due); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case ports := <-from.ports:
			in.bind(ports)
			in.engine.SetPorts(time.Now(), ports)
			in.steerer.SetPorts(ports)
		case alarm := <-from.alarms:
			in.handleAlarm(alarm)
		case arrival := <-from.arrivals:
			in.handleArrival(arrival)
		case <-in.routesChanged:
			in.takeRoutes()
		case <-from.ticks:
			in.timer.expired()
		case query := <-in.queries:
			query(in)
		case errand := <-in.errands:
			in.board.Do(errand)
		case <-in.notifier.watchdog:
			in.notifier.alive()
		}
		if late := time.Since(due); !due.IsZero() && late > stallAfter {
			in.announcef(api.EventStalled, "the daemon did not run for %v; that is no fault of any link", late.Round(100*time.Millisecond))
		}
	}
}

// step acts first and reports afterwards.
func (in *instance) step() {
	work := in.engine.Step(time.Now())
	if in.Observe {
		work.Steerings, work.Reports, work.Unresolved = nil, nil, nil
	}
	// This write to shared memory moves the packets. The routes follow in their own time.
	for _, s := range work.Steerings {
		in.datapath.Steer(s.Link, s.Course.Via, s.Course.Standby)
	}
	toldRuntime := in.board.Report(work.Reports)
	in.send(work)
	now := time.Now()
	if in.unrouted == nil && toldRuntime && len(work.Steerings) > 0 {
		in.routesDue = now.Add(runtimesFirst)
	}
	if in.unrouted = append(in.unrouted, work.Steerings...); !now.Before(in.routesDue) {
		in.route()
	}
	in.announce(in.engine.Done(now)...)
}

func (in *instance) route() {
	for _, s := range in.unrouted {
		in.steerer.SetCourse(s.Link, s.Course)
	}
	in.unrouted, in.routesDue = nil, time.Time{}
}

func (in *instance) handleAlarm(alarm bpf.Alarm) {
	if port := in.ports[in.view.Pairs[alarm.Path].Local]; alarm.NoCarrier && port.State == linkstate.PortUp {
		in.watcher.Recheck(port.Index)
	}
	in.engine.Alarm(time.Now(), alarm.Path)
}

func (in *instance) handleArrival(arrival transport.Arrival) {
	now := time.Now()
	if arrival.Unauthentic {
		in.engine.Unauthentic(now, arrival.Peer)
		return
	}
	verdict := in.transport.Admit(arrival)
	if verdict == wire.Accept || verdict == wire.AcceptNew {
		in.engine.Receive(now, arrival.Peer, arrival.Ifindex, arrival.Message)
	}
	if verdict == wire.AcceptNew {
		in.engine.Reconnected(now, arrival.Peer)
	}
}
