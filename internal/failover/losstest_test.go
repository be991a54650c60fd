package failover_test

import (
	"testing"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// newStar starts a host and its peers, which know nothing of each other.
func newStar(peers int) (*world, *host) {
	w := newWorld(1+peers, 2, 0)
	a := w.hosts[0]
	w.start(a)
	for i, h := range w.hosts[1:] {
		w.start(h)
		h.reload([]cluster.Node{w.config[0], w.config[1+i]})
	}
	w.run(3 * time.Second)
	return w, a
}

func TestEachOfAPortsPathsGetsItsTurnAtTheLossTest(t *testing.T) {
	const peers, clean = 80, 59
	w, a := newStar(peers)
	a.cables[0].SetState(linkstate.PortNoCarrier)
	w.run(time.Second)
	for _, h := range w.hosts[1+clean:] {
		h.cables[0].loss = 0.05
	}
	a.cables[0].SetState(linkstate.PortUp)
	w.run(12 * time.Second)
	for peer := range peers {
		if isHome := a.rail(cluster.LinkID(2*peer)) == 0; isHome != (peer < clean) {
			t.Errorf("peer %d: at home is %v", peer, isHome)
		}
	}
}

// With thousands of busy paths a sample round lasts a minute, and the test that a failback needs must not wait for it.
func TestALossTestCutsASampleRoundShort(t *testing.T) {
	const peers = 24
	w, a := newStar(peers)
	a.cables[0].SetState(linkstate.PortNoCarrier)
	w.run(time.Second)
	a.Engine.AddSampleRounds(10_000)
	for path := range a.View.PathIDs() {
		a.Engine.Alarm(w.Now(), path) // makes the path busy
	}
	a.cables[0].SetState(linkstate.PortUp)
	w.run(5 * time.Second)
	for peer := range peers {
		if a.rail(cluster.LinkID(2*peer)) != 0 {
			t.Errorf("peer %d is not at home", peer)
		}
	}
}
