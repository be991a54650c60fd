package failover

import (
	"testing"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

func TestEachOfAPortsPathsGetsItsTurnAtTheLossTest(t *testing.T) {
	const peers, clean = 80, 59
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
	for _, h := range w.hosts[1+clean:] {
		h.cables[0].loss = 0.05
	}
	w.setState(a.cables[0], linkstate.PortUp)
	w.run(12 * time.Second)
	for peer := range peers {
		if isHome := a.rail(cluster.LinkID(2*peer)) == 0; isHome != (peer < clean) {
			t.Errorf("peer %d: at home is %v", peer, isHome)
		}
	}
}

func TestOnlyPathsBeyondTheMostThatCanWaitSkipTheLossTest(t *testing.T) {
	for name, test := range map[string]struct{ paths, lossEvery, leastSkipped, mostSkipped int }{
		"few enough":   {paths: mostWaiting, lossEvery: 1e6},
		"too many":     {paths: 5000, lossEvery: 1e6, leastSkipped: 3800, mostSkipped: 5000 - mostWaiting},
		"with a fault": {paths: 5000, lossEvery: passesToSkip},
	} {
		tests := lossTests{testRounds: testsAtOnce}
		for range test.paths {
			tests.admit(&path{needsLossTest: true})
		}
		tested, skipped := &path{monitor: lossMonitor{cleanRounds: cleanRoundsToPass}}, 0
		for round := 1; len(tests.waiting) > 0; round++ {
			lost := 0
			if round%test.lossEvery == 0 {
				lost = 1
			}
			for _, ready := range tests.noteTestRound(tested, lost) {
				if !ready.needsLossTest {
					skipped++
				}
			}
		}
		if skipped < test.leastSkipped || skipped > test.mostSkipped {
			t.Errorf("%s: %d paths skipped the test", name, skipped)
		}
	}
}
