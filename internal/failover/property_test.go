package failover

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

var seeds = flag.Uint64("seeds", 150, "how many random histories each property test tries")

func (w *world) anyCable() *cable {
	h := w.hosts[w.random.IntN(len(w.hosts))]
	return h.cables[w.random.IntN(len(h.cables))]
}

// anyWait is as likely to fall within a failover as after one.
func (w *world) anyWait() time.Duration {
	return time.Duration(w.random.Int64N(int64(50*time.Microsecond) << w.random.IntN(16)))
}

func startedWorld(seed uint64) *world {
	w := newWorld(3, 2+int(seed%3), seed)
	w.startAll()
	w.run(time.Second)
	return w
}

func (w *world) disturb() {
	switch c := w.anyCable(); w.random.IntN(10) {
	case 0:
		w.setState(c, linkstate.PortNoCarrier)
	case 1:
		w.setState(c, linkstate.PortAdminDown)
	case 2:
		c.dropsIn = true
	case 3:
		c.dropsOut = true
	case 4:
		c.host.engine = nil
	case 5:
		w.start(c.host)
	case 6: // a reboot
		c.host.view = nil
		w.start(c.host)
	default:
		c.dropsIn, c.dropsOut = false, false
		w.setState(c, linkstate.PortUp)
	}
}

func TestBothEndsSettleOnAPathThatWorks(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		w := startedWorld(seed)
		w.messageLoss = 0.2
		for range 25 {
			w.disturb()
			w.run(w.anyWait())
		}
		w.messageLoss = 0
		for _, h := range w.hosts {
			if h.engine == nil {
				w.start(h)
			}
		}
		w.run(40 * time.Second) // beyond the longest hold-down
		for _, h := range w.hosts {
			for link := range h.view.LinkIDs() {
				w.checkSettled(t, seed, h, link)
			}
		}
	}
}

func (w *world) checkSettled(t *testing.T, seed uint64, h *host, link cluster.LinkID) {
	t.Helper()
	home := h.view.Home(link)
	local, remote := w.ends(h, home)
	works := func(c *cable) bool {
		return passes(c, remote.host.cables[c.rail]) && passes(remote.host.cables[c.rail], c)
	}
	back, _ := remote.host.view.FindLink(h.view.Remote(home).Address, h.view.Local(home).Address)
	ours, theirs := h.rail(link), remote.host.rail(back)
	switch {
	case !slices.ContainsFunc(h.cables, works):
		if h.engine.links[link].protected() {
			t.Errorf("seed %d: %s has no path and is called protected", seed, h.engine.paths[home])
		}
	case ours != theirs || !works(h.cables[ours]) || works(local) && ours != local.rail:
		t.Errorf("seed %d: %s leaves by rail %d and returns by rail %d", seed, h.engine.paths[home], ours, theirs)
	}
}

func TestASlowBackupDelaysAMoveOnlyByItsRoundTrips(t *testing.T) {
	t.Parallel()
	for queue := time.Duration(0); queue < 40*time.Millisecond; queue += 250 * time.Microsecond {
		w := startedWorld(0)
		a, b := w.hosts[0], w.hosts[1]
		b.cables[1].queue = queue
		w.run(time.Second)
		w.keepSending(a, 0)
		b.cables[0].dropsIn = true
		w.run(15*time.Millisecond + 3*queue)
		if a.rail(0) != 1 {
			t.Errorf("with %v of queue on the backup, the link has not moved", queue)
		}
	}
}

func TestNothingButADeadPathMovesALink(t *testing.T) {
	t.Parallel()
	for seed := range *seeds / 5 {
		w := startedWorld(seed)
		w.messageLoss = 0.2
		w.keepSending(w.hosts[0], 0)
		w.keepSending(w.hosts[1], 1)
		for range 20 {
			// No freeze moves a link, nor do 5 ms of queues in a round trip. The two together may, so a seed has one
			// kind.
			switch c, kind := w.anyCable(), w.random.IntN(4); {
			case kind < 2 && seed%2 == 0:
				c.host.thaws = latest(c.host.thaws, w.now.Add(w.anyWait()))
			case kind < 2:
				for _, other := range w.wires {
					other.queue = 0
				}
				w.run(10 * time.Millisecond)
				c.queue = 5 * time.Millisecond
			case kind == 2:
				c.host.engine = nil
			default:
				w.start(c.host)
			}
			w.run(w.anyWait())
			for _, h := range w.hosts {
				if h.engine != nil && h.engine.Moves() > 0 {
					t.Fatalf("seed %d: node %s moved a link at %v", seed, h.view.Self.Name, w.now.Sub(epoch))
				}
			}
		}
	}
}

func TestALinkEndsOnTheLeastHeldPathThatWorks(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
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
			if h.engine == nil {
				w.start(h)
			}
		}
		w.run(40 * time.Second)
		for _, h := range w.hosts {
			for link := range h.view.LinkIDs() {
				w.checkLeastHeld(t, seed, h, link)
			}
		}
	}
}

func (w *world) checkLeastHeld(t *testing.T, seed uint64, h *host, link cluster.LinkID) {
	t.Helper()
	home := h.view.Home(link)
	_, remote := w.ends(h, home)
	const broken = operatorHold + 1
	var costs []level
	for rail, near := range h.cables {
		far, cost := remote.host.cables[rail], free
		for _, held := range slices.Concat(h.holds, remote.host.holds) {
			if w.wires[held.Port].rail == rail {
				cost = max(cost, levelOf(held.Group))
			}
		}
		if !passes(near, far) || !passes(far, near) {
			cost = broken
		}
		costs = append(costs, cost)
	}
	back, _ := remote.host.view.FindLink(h.view.Remote(home).Address, h.view.Local(home).Address)
	ours, theirs, least := h.rail(link), remote.host.rail(back), slices.Min(costs)
	isAwayNeedlessly := costs[remote.rail] == free && ours != remote.rail
	if least != broken && (ours != theirs || costs[ours] != least || isAwayNeedlessly) {
		t.Errorf("seed %d: %s leaves by rail %d and returns by rail %d, and the rails cost %v",
			seed, h.engine.paths[home], ours, theirs, costs)
	}
}

func TestNoLinkMovesBetweenPortsThatFailTogether(t *testing.T) {
	w := startedWorld(0)
	a := w.hosts[0]
	a.cables[0].state = linkstate.PortNoCarrier
	w.setState(a.cables[1], linkstate.PortNoCarrier)
	w.run(time.Second)
	if a.engine.Moves() != 0 {
		t.Errorf("%d moves", a.engine.Moves())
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
