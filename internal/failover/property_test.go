package failover_test

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/internal/sim/simtest"
	"github.com/nicd/nicd/linkstate"
)

var seedCount = flag.Uint64("seeds", 150, "how many random histories each property test tries; a third with -short")

func seeds() uint64 {
	if testing.Short() {
		return *seedCount / 3
	}
	return *seedCount
}

func (w *world) anyCable() *cable {
	h := w.hosts[w.random.IntN(len(w.hosts))]
	return h.cables[w.random.IntN(len(h.cables))]
}

// anyWait is as likely to fall within a failover as after one.
func (w *world) anyWait() time.Duration {
	return time.Duration(w.random.Int64N(int64(50*time.Microsecond) << w.random.IntN(16)))
}

// startedWorld has three nodes. The seed picks the fabric and the number of ports.
func startedWorld(seed uint64) *world {
	layouts := []struct {
		fabric simtest.Fabric
		ports  int
	}{
		{simtest.Rails, 2},
		{simtest.Rails, 3},
		{simtest.Rails, 4},
		{simtest.Flat, 2},
		{simtest.Flat, 3},
		{simtest.Routed, 2},
		{simtest.Routed, 3},
	}
	layout := layouts[seed%uint64(len(layouts))]
	w := newWorldOn(layout.fabric, 3, layout.ports, seed)
	w.startAll()
	w.run(time.Second)
	return w
}

func (w *world) disturb() {
	switch c := w.anyCable(); w.random.IntN(10) {
	case 0:
		c.SetState(linkstate.PortNoCarrier)
	case 1:
		c.SetState(linkstate.PortAdminDown)
	case 2:
		c.dropsIn = true
	case 3:
		c.dropsOut = true
	case 4:
		c.host.Stop()
	case 5:
		w.start(c.host)
	case 6: // a reboot
		c.host.Reboot()
		w.start(c.host)
	default:
		c.dropsIn, c.dropsOut = false, false
		c.SetState(linkstate.PortUp)
	}
}

func TestBothEndsSettleOnAPathThatWorks(t *testing.T) {
	t.Parallel()
	for seed := range seeds() {
		w := startedWorld(seed)
		w.messageLoss = 0.2
		for range 25 {
			w.disturb()
			w.run(w.anyWait())
		}
		w.messageLoss = 0
		for _, h := range w.hosts {
			if h.Engine == nil {
				w.start(h)
			}
		}
		w.run(40 * time.Second) // beyond the longest hold-down
		for _, h := range w.hosts {
			for link := range h.View.LinkIDs() {
				w.checkLeastHeld(t, seed, h, link)
			}
		}
	}
}

func TestASlowBackupDelaysAMoveOnlyByItsRoundTrips(t *testing.T) {
	t.Parallel()
	for queue := time.Duration(0); queue < 40*time.Millisecond; queue += 250 * time.Microsecond {
		w := startedWorld(0)
		a, b := w.hosts[0], w.hosts[1]
		b.cables[1].queue = queue
		w.run(time.Second)
		w.send(a, 0, fastStream)
		b.cables[0].dropsIn = true
		w.run(15*time.Millisecond + 3*queue)
		if a.rail(0) != 1 {
			t.Errorf("with %v of queue on the backup, the link has not moved", queue)
		}
	}
}

func TestNothingButADeadPathMovesALink(t *testing.T) {
	t.Parallel()
	for seed := range seeds() / 5 {
		w := startedWorld(seed)
		w.messageLoss = 0.2
		w.send(w.hosts[0], 0, fastStream)
		w.send(w.hosts[1], 1, fastStream)
		for range 20 {
			// No freeze moves a link, nor do 5 ms of queues in a round trip. The two together may, so a seed has one
			// kind.
			switch c, kind := w.anyCable(), w.random.IntN(4); {
			case kind < 2 && seed%2 == 0:
				c.host.thaws = w.Now().Add(max(c.host.thaws.Sub(w.Now()), w.anyWait()))
			case kind < 2:
				for _, other := range w.cables {
					other.queue = 0
				}
				w.run(10 * time.Millisecond)
				c.queue = 5 * time.Millisecond
			case kind == 2:
				c.host.Stop()
			default:
				w.start(c.host)
			}
			w.run(w.anyWait())
			for _, h := range w.hosts {
				if h.Engine != nil && h.Engine.Moves() > 0 {
					t.Fatalf("seed %d: node %s moved a link at %v", seed, h.View.Self.Name, w.Now().Sub(epoch))
				}
			}
		}
	}
}

func TestALinkEndsOnTheLeastHeldPathThatWorks(t *testing.T) {
	t.Parallel()
	for seed := range seeds() {
		w := startedWorld(seed)
		w.messageLoss = 0.2
		for range 25 {
			if w.random.IntN(2) == 0 {
				w.disturb()
			} else {
				w.setHeld(w.anyCable(), w.random.IntN(3) > 0, []*cluster.Group{nil, w.job()}[w.random.IntN(2)])
			}
			w.run(w.anyWait())
		}
		w.messageLoss = 0
		for _, h := range w.hosts {
			if h.Engine == nil {
				w.start(h)
			}
		}
		w.run(40 * time.Second)
		for _, h := range w.hosts {
			for link := range h.View.LinkIDs() {
				w.checkLeastHeld(t, seed, h, link)
			}
		}
	}
}

// What a path costs a link, from best to worst.
const (
	free = iota
	heldByJob
	heldByOperator
	broken
)

func (w *world) cost(h *host, path cluster.PathID) int {
	near, far := w.ends(h, path)
	if !passes(near, far) || !passes(far, near) {
		return broken
	}
	cost := free
	for _, held := range slices.Concat(h.holds, far.host.holds) {
		switch {
		case held.Port != near.Address && held.Port != far.Address:
		case held.Group == nil:
			return heldByOperator
		default:
			cost = heldByJob
		}
	}
	return cost
}

// checkLeastHeld checks that both ends have a link on one path, which costs the least and is the home if that is free.
func (w *world) checkLeastHeld(t *testing.T, seed uint64, h *host, link cluster.LinkID) {
	t.Helper()
	home := h.View.Home(link)
	var costs []int
	for path := range h.View.PathsOf(h.View.Paths[home].Peer) {
		costs = append(costs, w.cost(h, path))
	}
	name := h.name + ": " + report.Path(h.Engine.PathName(home))
	if slices.Min(costs) == broken {
		if h.Engine.IsProtected(link) {
			t.Errorf("seed %d: %s has no path and is called protected", seed, name)
		}
		return
	}
	peer, back := w.otherEnd(h, link)
	// Two ports without a rail form a link only once they have answered each other.
	isUndiscovered := h.View.Local(home).Rail == "" && !h.Engine.HasLink(link) && !peer.Engine.HasLink(back)
	if isUndiscovered && w.cost(h, home) == broken {
		return
	}
	ours, theirs := h.PathOf(link), peer.PathOf(back)
	agree := h.View.Local(ours).Address == peer.View.Remote(theirs).Address &&
		h.View.Remote(ours).Address == peer.View.Local(theirs).Address
	isAwayNeedlessly := w.cost(h, home) == free && ours != home
	if !agree || w.cost(h, ours) != slices.Min(costs) || isAwayNeedlessly {
		t.Errorf("seed %d: %s leaves by %s and returns by %s, and the paths cost %v",
			seed, name, report.Path(h.Engine.PathName(ours)), report.Path(peer.Engine.PathName(theirs)), costs)
	}
}

func TestNoLinkMovesBetweenPortsThatFailTogether(t *testing.T) {
	w := startedWorld(0)
	a := w.hosts[0]
	a.cables[0].State = linkstate.PortNoCarrier
	a.cables[1].SetState(linkstate.PortNoCarrier)
	w.run(time.Second)
	if a.Engine.Moves() != 0 {
		t.Errorf("%d moves", a.Engine.Moves())
	}
}

func TestPeersThatDoNotAnswerCostFewSteps(t *testing.T) {
	w := newWorld(200, 8, 0)
	w.start(w.hosts[0])
	w.run(3 * time.Second)
	if w.steps > 10*len(w.hosts) {
		t.Errorf("%d steps", w.steps)
	}
}
