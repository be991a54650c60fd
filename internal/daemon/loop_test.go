package daemon

import (
	"net/netip"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/linkstate"
)

// A testLoop is a loop with the real engine and manager of node a, whose peer b never answers. All else is fake.
type testLoop struct {
	*loop
	fake  *fakeOutputs
	log   fakeLog
	timer *fakeTimer
}

// withLoop runs a test on a virtual clock, with a loop that has handled its first event.
func withLoop(t *testing.T, test func(*testing.T, testLoop)) {
	t.Helper()
	node := func(name, host string) cluster.Node {
		return cluster.Node{Name: name, Ports: []cluster.Port{
			{Address: netip.MustParseAddr("10.0.0." + host), Device: "eth0", Rail: "r0"},
			{Address: netip.MustParseAddr("10.1.0." + host), Device: "eth1", Rail: "r1"},
		}}
	}
	view, err := cluster.NewView([]cluster.Node{node("a", "1"), node("b", "2")}, "a")
	if err != nil {
		t.Fatal(err)
	}
	ports := []linkstate.Port{{State: linkstate.PortUp, Index: 1}, {State: linkstate.PortUp, Index: 2}}
	settings := switchover.Settings{DefaultGroup: cluster.NewGroup(cluster.DefaultGroup, nil), Timeout: time.Second}
	synctest.Test(t, func(t *testing.T) {
		l := testLoop{fake: &fakeOutputs{}, log: fakeLog{}, timer: &fakeTimer{}}
		l.loop = &loop{events: l.log, timer: l.timer}
		l.engine = failover.New(time.Now(), view, failover.Settings{Silence: 20 * time.Millisecond}, ports, nil)
		l.manager = switchover.New(time.Now(), view, l.engine, settings, switchover.Records{})
		l.handle(func() { l.connect(l.fake.outputs()) })
		l.fake.calls = nil
		test(t, l)
	})
}

func (l testLoop) expectCalls(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(l.fake.calls, want) {
		t.Errorf("the outputs got %q, and not %q", l.fake.calls, want)
	}
}

func (l testLoop) awaitTick(t *testing.T) {
	t.Helper()
	if err := l.runTimer(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func workOfEveryKind() failover.Work {
	return failover.Work{
		Peerings:   make([]failover.PeeringUpdate, 1),
		Updates:    make([]failover.ForwardingUpdate, 1),
		Alternates: make([]failover.AlternatesUpdate, 1),
		Messages:   make([]failover.Message, 1),
		Unresolved: make([]cluster.PathID, 1),
		Dampings:   make([]failover.DampingUpdate, 1),
	}
}

func TestAnEventRunsUnderTheLockEvenWithNoOutputs(t *testing.T) {
	l := &loop{}
	got := 0
	locked(l, func(event int) {
		got = event
		if l.mu.TryLock() {
			t.Error("the lock was not held")
		}
	})(7)
	if got != 7 {
		t.Errorf("the handler got %d", got)
	}
	if !l.mu.TryLock() {
		t.Error("the lock was not released")
	}
}

func TestPacketsMoveBeforePeersAreToldAndRoutesComeLast(t *testing.T) {
	withLoop(t, func(t *testing.T, l testLoop) {
		l.carryOut(workOfEveryKind())
		l.expectCalls(t, "peering", "steer", "alternates", "send", "neighbours", "damping", "route")
	})
}

func TestAnObserverMovesNothing(t *testing.T) {
	withLoop(t, func(t *testing.T, l testLoop) {
		l.observe = true
		l.carryOut(workOfEveryKind())
		l.expectCalls(t, "peering", "send", "damping")
	})
}

func TestTheTimerDrivesTheEngine(t *testing.T) {
	withLoop(t, func(t *testing.T, l testLoop) {
		for range 20 {
			if l.timer.due.IsZero() || !l.timer.due.Equal(l.engine.Due()) {
				t.Fatalf("the timer is set for %v, but the engine is due at %v", l.timer.due, l.engine.Due())
			}
			l.awaitTick(t)
		}
		if !slices.Contains(l.fake.calls, "send") {
			t.Error("nothing was sent to the peer")
		}
	})
}

func TestTheTimerServesTheManagersDeadline(t *testing.T) {
	withLoop(t, func(t *testing.T, l testLoop) {
		deadline := time.Now().Add(time.Microsecond)
		var ranAt time.Time
		l.withManager(func(manager *switchover.Manager) {
			manager.When(func() bool { return false }, deadline, func() { ranAt = time.Now() })
		})
		l.awaitTick(t)
		if !ranAt.Equal(deadline) {
			t.Errorf("the wait ended at %v, and not at %v", ranAt, deadline)
		}
	})
}

func TestTheTimerServesWaitingRoutes(t *testing.T) {
	withLoop(t, func(t *testing.T, l testLoop) {
		due := time.Now().Add(runtimesFirst)
		l.handle(func() { l.out.routes.add(time.Now(), make([]failover.ForwardingUpdate, 1), true) })
		l.expectCalls(t)
		if !l.timer.due.Equal(due) {
			t.Errorf("the timer is set for %v, and not for %v", l.timer.due, due)
		}
		l.awaitTick(t)
		l.expectCalls(t, "route")
	})
}

func TestOnlyALongDelayIsAStall(t *testing.T) {
	withLoop(t, func(t *testing.T, l testLoop) {
		for stalls, late := range []time.Duration{stallAfter, stallAfter + 1} {
			time.Sleep(time.Until(l.due) + late)
			l.handle(func() {})
			l.handle(func() {}) // this must not report the same stall again
			if got := l.log[api.EventStalled]; got != stalls {
				t.Errorf("an event that was %v late left %d stalls in the log", late, got)
			}
		}
	})
}

func TestWorkDuringAHandoverWaitsForTheNextOutputs(t *testing.T) {
	withLoop(t, func(t *testing.T, l testLoop) {
		l.withLock(func() { l.disconnect(l.out) })
		l.withManager(func(manager *switchover.Manager) { manager.Commit.Holds([]string{"b"}, func(api.Holds) {}) })
		time.Sleep(time.Minute)
		next := &fakeOutputs{}
		l.handle(func() { l.connect(next.outputs()) })
		l.expectCalls(t)
		if !slices.Contains(next.calls, "rpc") {
			t.Errorf("the next outputs got %q, without the manager's message", next.calls)
		}
		if l.log[api.EventStalled] > 0 {
			t.Error("the handover was reported as a stall")
		}
	})
}

func TestAnInstanceThatNeverStartedDisconnectsNothing(t *testing.T) {
	withLoop(t, func(t *testing.T, l testLoop) {
		running := l.out
		if l.disconnect(&outputs{}) || l.out != running {
			t.Error("the running instance was disconnected")
		}
		if !l.disconnect(running) || l.disconnect(running) {
			t.Error("the running instance was not disconnected exactly once")
		}
	})
}
