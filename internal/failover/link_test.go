package failover_test

import (
	"testing"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/linkstate"
)

// Both ports lose their carrier in turn, a hundred times a second.
func TestNoCauseMovesALinkWithoutABound(t *testing.T) {
	w, a, _ := startedPair(asConfigured)
	const length = 4 * time.Second
	for i := range int(length / (10 * time.Millisecond)) {
		a.cables[i%2].SetState(linkstate.PortNoCarrier)
		w.run(time.Millisecond)
		a.cables[i%2].SetState(linkstate.PortUp)
		w.run(9 * time.Millisecond)
	}
	const ends = 2
	bound := ends * len(a.View.Links) * (failover.MoveBurst + int(length/failover.MoveCost))
	if moves := a.Engine.Moves(); moves < failover.MoveBurst || moves > bound {
		t.Errorf("%d moves in %v, and the bound is %d", moves, length, bound)
	}
}

// Under a policer on each rail, each end may find the other rail the cleaner one.
func TestEndsThatDisagreeAboutLossMoveALinkOnlyNowAndThen(t *testing.T) {
	w, a, b := startedPair(asConfigured)
	for i, h := range []*host{a, b} {
		h.Engine.SetLossy(w.Now(), cluster.PathID(i), 0.3)
		h.Engine.SetLossy(w.Now(), cluster.PathID(1-i), 0.01)
	}
	w.run(failover.TestAgainAfter / 2)
	if moves := a.Engine.Moves(); moves == 0 || moves > 2*len(a.View.Links) {
		t.Errorf("%d moves in %v", moves, failover.TestAgainAfter/2)
	}
}

// A daemon with a backlog takes each alarm just before the step that is due.
func TestAlarmsThatComeBeforeEachStepHideNoVerdict(t *testing.T) {
	w := newWorld(2, 2, 0)
	a := w.hosts[0]
	w.startAll()
	w.run(time.Second)
	w.hosts[1].Stop()
	a.cables[0].dropsOut = true
	var alarm func()
	alarm = func() {
		a.Engine.Alarm(w.Now(), 0)
		a.Wake()
		w.After(time.Nanosecond, func() { w.After(a.Engine.Detector(0).Due().Sub(w.Now()), alarm) })
	}
	alarm()
	w.run(50 * time.Millisecond)
	if a.rail(0) != 1 {
		t.Error("the link has not moved")
	}
}

func TestALinkWhosePortsFailBeforeItsVerdictIsDown(t *testing.T) {
	w := newWorld(2, 2, 0)
	a := w.hosts[0]
	w.startAll()
	w.run(time.Second)
	a.cables[0].dropsOut = true
	a.Engine.Alarm(w.Now(), 0)
	for !a.Engine.HasControlPath(0) {
		w.run(100 * time.Microsecond)
	}
	for _, c := range a.cables {
		c.SetState(linkstate.PortNoCarrier)
	}
	w.run(time.Second)
	if report := a.Engine.Report(0); !report.NoPath {
		t.Errorf("got %+v", report)
	}
}

func TestABanOnDetoursUnprotectsBothEndsAtOnce(t *testing.T) {
	w := newWorld(2, 2, 0)
	w.startAll()
	w.run(time.Second)
	for _, ban := range []string{"has a filter", ""} {
		w.hosts[0].Engine.SetDetourBan(w.Now(), 0, ban)
		w.run(10 * time.Millisecond)
		for _, h := range w.hosts {
			if link := report.Status(h.Engine, w.Now()).Links[0]; link.Protected != (ban == "") {
				t.Errorf("with the ban %q: %+v", ban, link)
			}
		}
	}
}
