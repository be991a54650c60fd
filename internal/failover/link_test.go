package failover

import (
	"testing"
	"time"

	"github.com/nicd/nicd/linkstate"
)

// Both ports lose their carrier in turn, a hundred times a second.
func TestNoCauseMovesALinkWithoutABound(t *testing.T) {
	w, a, _ := startedPair(asConfigured)
	const length = 4 * time.Second
	for i := range int(length / (10 * time.Millisecond)) {
		w.setState(a.cables[i%2], linkstate.PortNoCarrier)
		w.run(time.Millisecond)
		w.setState(a.cables[i%2], linkstate.PortUp)
		w.run(9 * time.Millisecond)
	}
	const ends = 2
	bound := ends * len(a.engine.links) * (moveBurst + int(length/moveCost))
	if moves := a.engine.Moves(); moves < moveBurst || moves > bound {
		t.Errorf("%d moves in %v, and the bound is %d", moves, length, bound)
	}
}

// Under a policer on each rail, each end may find the other rail the cleaner one.
func TestEndsThatDisagreeAboutLossMoveALinkOnlyNowAndThen(t *testing.T) {
	w, a, b := startedPair(asConfigured)
	for i, h := range []*host{a, b} {
		for rail, p := range h.engine.paths {
			p.monitor.lossy = true
			p.monitor.lossHistory = 1
			p.monitor.testRounds = roundsRemembered
			p.monitor.testedAt = w.now
			p.monitor.smallLoss = 0.01
			if rail == i {
				p.monitor.smallLoss = 0.3
			}
		}
		h.engine.wake(w.now, h.engine.peers[0])
	}
	w.run(testAgainAfter / 2)
	if moves := a.engine.Moves(); moves == 0 || moves > 2*len(a.engine.links) {
		t.Errorf("%d moves in %v", moves, testAgainAfter/2)
	}
}

// A daemon with a backlog takes each alarm just before the step that is due.
func TestAlarmsThatComeBeforeEachStepHideNoVerdict(t *testing.T) {
	w := newWorld(2, 2, 0)
	a := w.hosts[0]
	w.startAll()
	w.run(time.Second)
	w.hosts[1].engine = nil
	a.cables[0].dropsOut = true
	var alarm func()
	alarm = func() {
		a.engine.Alarm(w.now, 0)
		w.after(time.Nanosecond, func() { w.after(a.engine.paths[0].Due().Sub(w.now), alarm) })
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
	a.engine.Alarm(w.now, 0)
	for a.engine.links[0].corroboration.control == nil {
		w.run(100 * time.Microsecond)
	}
	for _, c := range a.cables {
		w.setState(c, linkstate.PortNoCarrier)
	}
	w.run(time.Second)
	if report := a.engine.Report(0); !report.NoPath {
		t.Errorf("got %+v", report)
	}
}

func TestABanOnDetoursUnprotectsBothEndsAtOnce(t *testing.T) {
	w := newWorld(2, 2, 0)
	w.startAll()
	w.run(time.Second)
	for _, ban := range []string{"has a filter", ""} {
		w.hosts[0].engine.SetDetourBan(w.now, 0, ban)
		w.run(10 * time.Millisecond)
		for _, h := range w.hosts {
			if link := h.engine.Status(w.now).Links[0]; link.Protected != (ban == "") {
				t.Errorf("with the ban %q: %+v", ban, link)
			}
		}
	}
}
