package failover

import (
	"testing"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// pullAndPlug returns how many of the first node's links are home some time after its first cable is back, with some
// loss, and how many samples the node has sent.
func pullAndPlug(peers int, loss float64) (home, samples int) {
	w := newWorld(1+peers, 2, 0)
	a := w.hosts[0]
	w.start(a)
	for i, h := range w.hosts[1:] {
		w.start(h)
		w.reload(h, []cluster.Node{w.config[0], w.config[1+i]})
	}
	w.run(3 * time.Second)
	w.setState(a.cables[0], linkstate.PortNoCarrier)
	w.run(time.Second)
	w.onWork = func(h *host, work Work) {
		if h == a {
			samples += len(work.Samples)
		}
	}
	a.cables[0].loss = loss
	w.setState(a.cables[0], linkstate.PortUp)
	w.run(5 * time.Second)
	for _, l := range a.engine.links {
		if l.home.local == a.engine.ports[0] && !l.onBackup() {
			home++
		}
	}
	return home, samples
}

func TestThePathsOfOnePortShareTheirLossTests(t *testing.T) {
	const peers = 80
	home, samples := pullAndPlug(peers, 0)
	if home != peers || samples > 3*testsAtOnce*auditsToClear*auditSamples {
		t.Errorf("%d links are home, after %d samples", home, samples)
	}
	if home, _ := pullAndPlug(peers, 0.05); home > 0 {
		t.Errorf("%d links are home on a bad cable", home)
	}
}
