package failover_test

import (
	"testing"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/linkstate"
)

func TestAnAdoptedStandbyStaysInForce(t *testing.T) {
	const home, backup, none cluster.PathID = 0, 1, cluster.NoPath
	for _, c := range []struct {
		name            string
		happen          func(w *world, a, b *host)
		active, standby cluster.PathID
		protected       bool
	}{
		{"no daemon answers proofs", asConfigured, home, backup, false},
		{"it is proven again", func(w *world, _, b *host) { w.start(b) }, home, backup, true},
		{"it is dead", func(_ *world, _, b *host) { b.cables[1].dropsIn = true }, home, none, false},
		{"its proof fails", func(w *world, _, b *host) {
			b.cables[1].firewalled = true
			w.start(b)
		}, home, none, false},
		{"moves are paused", func(w *world, a, _ *host) { a.Engine.SetPaused(w.Now(), true) }, home, none, false},
		{"the home port fails", func(_ *world, a, _ *host) {
			a.cables[0].SetState(linkstate.PortNoCarrier)
		}, backup, none, false},
		{"the home path goes silent", func(w *world, a, _ *host) {
			w.run(time.Second)
			a.cables[0].dropsOut = true
		}, backup, none, false},
	} {
		w, a, b := startedPair(asConfigured)
		b.Stop()
		w.start(a)
		adopted := cluster.Forwarding{Active: home, Standby: backup}
		want := cluster.Forwarding{Active: c.active, Standby: c.standby}
		w.onWork = func(h *host, work failover.Work) {
			for _, update := range work.Updates {
				got := update.Forwarding
				if h == a && update.Link == 0 && got != want && got != adopted {
					t.Errorf("%s: handed out %+v on the way", c.name, got)
				}
			}
		}
		c.happen(w, a, b)
		w.run(3 * time.Second)
		protected := report.Status(a.Engine, w.Now()).Links[0].Protected
		if a.Forwarding(0) != want || protected != c.protected {
			t.Errorf("%s: got %+v, protected: %t", c.name, a.Forwarding(0), protected)
		}
	}
}

func TestALinkThatTheKernelMovedIsAdoptedOnItsStandby(t *testing.T) {
	w, a, b := startedPair(asConfigured)
	// After a failover and a failback, the peer's generation of the link outranks a new daemon's.
	a.cables[0].SetState(linkstate.PortNoCarrier)
	w.run(time.Second)
	a.cables[0].SetState(linkstate.PortUp)
	w.run(5 * time.Second)
	if a.rail(0) != 0 {
		t.Fatal("the link has not come home")
	}
	a.Stop()
	a.cables[0].SetState(linkstate.PortNoCarrier)
	w.onWork = func(h *host, work failover.Work) {
		for _, update := range work.Updates {
			if h == a && update.Link == 0 && update.Forwarding.Active != 1 {
				t.Errorf("handed out %+v", update.Forwarding)
			}
		}
	}
	w.start(a)
	w.run(10 * time.Millisecond)
	if a.rail(0) != 1 || b.rail(0) != 1 {
		t.Errorf("the link leaves by rail %d and returns by rail %d", a.rail(0), b.rail(0))
	}
}
