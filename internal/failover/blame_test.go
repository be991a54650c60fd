package failover_test

import (
	"testing"
	"time"

	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/linkstate"
)

func TestALostCarrierIsTheSwitchesOnlyIfPeersShareIt(t *testing.T) {
	for name, test := range map[string]struct {
		losers    int
		apart     time.Duration
		isHealthy bool
	}{
		"one cable":                {1, 0, false},
		"two ends of one cable":    {2, 0, false},
		"one leaf switch":          {3, 0, true},
		"three cables, one by one": {3, 10 * time.Second, false},
		"a whole rail, by and by":  {8, 10 * time.Second, true},
	} {
		w := newWorld(8, 2, 0)
		w.startAll()
		w.run(10 * time.Second)
		for _, h := range w.hosts[:test.losers] {
			h.cables[0].SetState(linkstate.PortNoCarrier)
			w.run(test.apart)
		}
		w.run(time.Second)
		for i, h := range w.hosts {
			health := report.Status(h.Engine, w.Now()).Health(false)
			if health.Healthy != (test.isHealthy || i >= test.losers) {
				t.Errorf("%s: node %d is %v", name, i, health)
			}
		}
	}
}

func TestALinkReturnsHomeWhenAStoppedPeersKeptAddressExpires(t *testing.T) {
	w, a, b := startedPair(asConfigured)
	b.cables[0].SetState(linkstate.PortNoAddress)
	w.run(time.Second)
	b.Stop()
	w.run(linkstate.KeptAddressLifetime / 2)
	before := a.rail(0)
	w.run(linkstate.KeptAddressLifetime)
	if before != 1 || a.rail(0) != 0 {
		t.Errorf("the link was on rail %d, and is on %d", before, a.rail(0))
	}
}
