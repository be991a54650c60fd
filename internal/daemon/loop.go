package daemon

import (
	"context"
	"sync"
	"time"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/internal/outside"
	"github.com/nicd/nicd/internal/support/schedule"
)

// stallAfter is the lateness at which the daemon reports that it was stopped or starved.
const stallAfter = time.Second

// A loop handles the daemon's events one at a time. After each event it runs the deciding code, and passes the work to
// its outputs. It outlives a reload.
type loop struct {
	events eventLog
	timer  deadlineTimer
	// observe drops the work that would move a link.
	observe bool

	// mu is held while an event is handled. It guards the rest, and the state of every part that events use.
	mu sync.Mutex
	// engine and manager are nil until the first instance has started.
	engine    *failover.Engine
	manager   *switchover.Manager
	takeovers outside.Monitor
	// out is nil while one instance hands over to the next.
	out *outputs
	// due is when the next event must come at the latest, or zero.
	due time.Time
}

// outputs carry out the loop's work for one instance. The loop calls them under its lock, so they must not block.
type outputs struct {
	links     linkWriter
	peers     peerSender
	switches  switchWorker
	takeovers takeoverWorker
	routes    routeQueue
}

type linkWriter interface {
	steer(failover.Work)
	probeNeighbours([]cluster.PathID)
	keepDampings([]failover.DampingUpdate)
}

type peerSender interface {
	send(failover.Work)
}

type switchWorker interface {
	carryOut(switchover.Work)
}

type takeoverWorker interface {
	carryOut(outside.Work)
}

type eventLog interface {
	announce(...api.Event)
	announcef(kind api.EventType, format string, args ...any)
	delayFrom(time.Time)
}

type deadlineTimer interface {
	set(due time.Time)
	expired()
	run(ctx context.Context, tick func()) error
}

// handle runs one event under the lock, and then does all the work that follows from the event. Nothing that handle
// calls may block. It runs on the goroutine that saw the event, since waking another would cost more than the work.
// While the loop has no outputs, only the event itself runs.
func (l *loop) handle(event func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.checkStall()
	event()
	if l.out != nil {
		l.finishEvent()
	}
}

// locked returns a callback that runs handler as an event. No event is dropped: while the callback waits for the lock,
// further events wait in the kernel's queues.
func locked[T any](l *loop, handler func(T)) func(T) {
	return func(event T) { l.handle(func() { handler(event) }) }
}

// withManager calls work as an event. During a reload, work waits for the next instance's first event.
func (l *loop) withManager(work func(*switchover.Manager)) {
	l.handle(func() { l.manager.Do(func() { work(l.manager) }) })
}

// withLock calls use under the lock, and does not run the deciding code afterwards. So use must not give it work.
func (l *loop) withLock(use func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	use()
}

// runTimer makes an event of each deadline, until ctx ends.
func (l *loop) runTimer(ctx context.Context) error {
	return l.timer.run(ctx, func() { l.handle(l.timer.expired) })
}

// connect sends the loop's work to out, from the end of the present event. The caller is that event.
func (l *loop) connect(out *outputs) { l.out = out }

// disconnect stops the loop's work if it goes to out, and reports whether it did. The caller holds the lock.
func (l *loop) disconnect(out *outputs) (wasConnected bool) {
	if l.out != out {
		return false
	}
	l.out = nil
	l.due = time.Time{} // a handover does not count as a stall
	l.announceSettled(l.engine.Flush(time.Now()))
	return true
}

func (l *loop) checkStall() {
	if late := time.Since(l.due); !l.due.IsZero() && late > stallAfter {
		l.events.announcef(api.EventStalled, "the daemon did not run for %v; that is no fault of any link",
			late.Round(100*time.Millisecond))
	}
}

// finishEvent runs the deciding code until none of it has work, and sets the timer for the next deadline.
func (l *loop) finishEvent() {
	l.runEngine()
	for l.runTakeovers() || l.runManager() {
		l.runEngine()
	}
	l.due = schedule.Earliest(l.out.routes.due, schedule.Earliest(l.engine.Due(), l.manager.Due()))
	l.due = schedule.Earliest(l.due, l.takeovers.Due())
	l.timer.set(l.due)
	if now := time.Now(); !l.due.IsZero() && l.due.Before(now) { // a backlog of work does not count as a stall
		l.due = now
	}
}

func (l *loop) runEngine() { l.carryOut(l.engine.Step(time.Now())) }

// carryOut does the work of one step of the engine. Packets are moved first, and the moves reported afterwards.
func (l *loop) carryOut(work failover.Work) {
	if l.observe {
		work.Updates = nil
		work.Alternates = nil
		work.Reports = nil
		work.Unresolved = nil
	}
	l.out.links.steer(work)
	toldRuntime := l.manager.Report(work.Reports)
	l.out.peers.send(work)
	l.out.links.probeNeighbours(work.Unresolved)
	l.out.links.keepDampings(work.Dampings)
	now := time.Now()
	l.announceSettled(l.engine.Done(now))
	l.out.routes.add(now, work.Updates, toldRuntime)
	l.out.routes.flushIfDue(now, l.engine.Behind())
}

// runTakeovers runs the monitor of hosts without nicd, and carries out its work. It reports whether the holds changed.
func (l *loop) runTakeovers() bool {
	if !l.takeovers.NeedsStep(time.Now()) {
		return false
	}
	work := l.takeovers.Step(time.Now())
	l.out.takeovers.carryOut(work)
	l.events.announce(work.Events...)
	if work.HoldsChanged {
		l.manager.Do(l.manager.Enforce)
	}
	return work.HoldsChanged
}

// runManager runs the manager and carries out its work. It reports whether the manager did anything.
func (l *loop) runManager() bool {
	worked := l.manager.Run(time.Now())
	work := l.manager.Take()
	l.out.switches.carryOut(work)
	l.events.announce(work.Events...)
	return worked
}

// announceSettled announces the events that the engine has finished. The log holds later entries back until the engine
// has finished the rest.
func (l *loop) announceSettled(events []failover.Event) {
	l.events.announce(report.Events(events, l.observe)...)
	l.events.delayFrom(l.engine.OldestUnsettled())
}
