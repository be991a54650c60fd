package failover_test

import (
	"testing"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/linkstate"
)

// anyLink returns a link of a world that has run long enough for every link to have all its alternates.
func (w *world) anyLink() (*host, cluster.LinkID) {
	w.run(w.anyWait())
	h := w.anyCable().host
	return h, cluster.LinkID(w.random.IntN(len(h.View.Links)))
}

// The engine's alternates must get a link round a fault at either end, on any fabric, whichever daemons run.
func TestOneFaultCostsAStreamOnlyAFewPackets(t *testing.T) {
	t.Parallel()
	// A repair takes three rounds of probes, and longer where a round trip outlasts a round, as it does across routers.
	const mostLost = 10
	for seed := range seeds() {
		w := startedWorld(seed)
		h, link := w.anyLink()
		peer, back := w.otherEnd(h, link)
		streams := []*stream{w.send(h, link, fastStream)}
		if w.happens(0.5) {
			streams = append(streams, w.send(peer, back, fastStream))
		}
		for _, end := range []*host{h, peer} {
			if w.happens(0.5) {
				end.Stop()
			}
		}
		w.run(10*time.Millisecond + time.Duration(w.random.IntN(int(fastStream))))

		near, far := w.ends(h, h.View.Home(link))
		switch c := []*cable{near, far}[w.random.IntN(2)]; w.random.IntN(4) {
		case 0:
			c.SetState(linkstate.PortNoCarrier)
		case 1:
			c.dropsIn = true
		case 2:
			c.dropsOut = true
		default:
			c.dropsIn, c.dropsOut = true, true
		}
		w.run(200 * time.Millisecond)
		for _, s := range streams {
			s.stopped = true
			w.run(time.Millisecond)
			if lost := s.sent - s.delivered; lost > mostLost {
				t.Errorf("seed %d: %d of %d packets are lost", seed, lost, s.sent)
			}
		}
	}
}

func TestALinkWhoseTrafficArrivesStaysThoughItsProbesAreLost(t *testing.T) {
	t.Parallel()
	for seed := range seeds() / 3 {
		w := startedWorld(seed)
		h, link := w.anyLink()
		s := w.send(h, link, fastStream)
		w.run(10 * time.Millisecond)
		_, far := w.ends(h, h.View.Home(link))
		far.dropsProbes = true
		for range 100 {
			w.run(time.Millisecond)
			if home := h.View.Home(link); h.PathOf(link) != home || s.by != home {
				t.Fatalf("seed %d: the link is on %s, and its packets take %s",
					seed, report.Path(h.Engine.PathName(h.PathOf(link))), report.Path(h.Engine.PathName(s.by)))
			}
		}
	}
}
