package daemon

import (
	"context"
	"time"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
)

// fakeOutputs records, in order, the kinds of work that the loop passes on.
type fakeOutputs struct{ calls []string }

func (f *fakeOutputs) outputs() *outputs {
	return &outputs{links: f, peers: f, switches: f, takeovers: &takeoverIO{}, routes: routeQueue{route: f.route}}
}

func (f *fakeOutputs) note(call string, items int) {
	if items > 0 {
		f.calls = append(f.calls, call)
	}
}

func (f *fakeOutputs) steer(work failover.Work) {
	f.note("peering", len(work.Peerings))
	f.note("steer", len(work.Updates))
	f.note("alternates", len(work.Alternates))
}

func (f *fakeOutputs) send(work failover.Work) { f.note("send", len(work.Messages)+len(work.Probes)) }

func (f *fakeOutputs) probeNeighbours(paths []cluster.PathID) { f.note("neighbours", len(paths)) }

func (f *fakeOutputs) keepDampings(updates []failover.DampingUpdate) { f.note("damping", len(updates)) }

func (f *fakeOutputs) route(cluster.LinkID, cluster.Forwarding) { f.note("route", 1) }

func (f *fakeOutputs) carryOut(work switchover.Work) { f.note("rpc", len(work.Messages)) }

// A fakeLog counts events by type.
type fakeLog map[api.EventType]int

func (f fakeLog) announce(events ...api.Event) {
	for _, event := range events {
		f[event.Type]++
	}
}

func (f fakeLog) announcef(kind api.EventType, _ string, _ ...any) { f[kind]++ }

func (fakeLog) delayFrom(time.Time) {}

// A fakeTimer keeps its deadline. Each run sleeps until that deadline, and ticks once.
type fakeTimer struct{ due time.Time }

func (f *fakeTimer) set(due time.Time) { f.due = due }

func (f *fakeTimer) expired() { f.due = time.Time{} }

func (f *fakeTimer) run(_ context.Context, tick func()) error {
	time.Sleep(time.Until(f.due))
	tick()
	return nil
}
