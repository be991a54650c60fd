package failover_test

import (
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// anyFile returns a configuration with the nodes and their ports shuffled. Nodes from firstNode on, and rails from
// firstRail on, are left out at random.
func (w *world) anyFile(self *host, firstNode, firstRail int) (nodes []cluster.Node) {
	for _, n := range w.random.Perm(len(w.config)) {
		node := cluster.Node{Name: w.config[n].Name}
		for _, rail := range w.random.Perm(len(w.config[n].Ports)) {
			if rail < firstRail || w.random.IntN(2) == 0 {
				node.Ports = append(node.Ports, w.config[n].Ports[rail])
			}
		}
		if n < firstNode || w.hosts[n] == self || w.random.IntN(2) == 0 {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func (h *host) linkStatuses(now time.Time) map[[2]netip.Addr]api.Link {
	links := map[[2]netip.Addr]api.Link{}
	for _, link := range report.Status(h.Engine, now).Links {
		links[[2]netip.Addr{link.Local, link.Remote}] = link
	}
	return links
}

// The links among three nodes on three rails are in every file. The links of a's first port are on a backup.
func TestAReloadNeitherMovesNorUnprotectsALinkThatRemains(t *testing.T) {
	t.Parallel()
	const stableNodes, stableRails = 3, 3
	for seed := range seeds() / 3 {
		w := newWorld(5, 5, seed)
		for n := range w.config { // so that no stable link relies on a rail that comes and goes
			w.config[n].Ports[3].NeverBackup = true
			w.config[n].Ports[4].NeverBackup = true
		}
		w.startAll()
		w.run(time.Second)
		w.hosts[0].cables[0].SetState(linkstate.PortNoCarrier)
		w.run(time.Second)
		want := map[*host]map[[2]netip.Addr]api.Link{}
		for _, h := range w.hosts[:stableNodes] {
			want[h] = h.linkStatuses(w.Now())
		}
		w.onWork = func(h *host, work failover.Work) {
			if len(work.Updates)+len(work.Reports) == 0 {
				return
			}
			got := h.linkStatuses(w.Now())
			for ends, before := range want[h] {
				if before.Peer >= w.config[stableNodes].Name || railOf(before.Local) >= stableRails {
					continue
				}
				after := got[ends]
				if !after.Protected || after.ViaRemote != before.ViaRemote || after.Generation != before.Generation {
					t.Fatalf("seed %d: %+v has become %+v", seed, before, after)
				}
			}
		}
		for range 20 {
			h := w.hosts[w.random.IntN(len(w.hosts))]
			h.reload(w.anyFile(h, stableNodes, stableRails))
			w.run(w.anyWait())
		}
	}
}

func TestNodesThatJoinChangeNoStandbyAndSpreadEvenly(t *testing.T) {
	t.Parallel()
	const nodes, rails = 25, 4
	w := newWorld(nodes, rails, 0)
	a := w.hosts[0]
	for _, h := range w.hosts {
		w.start(h)
		h.reload(slices.CompactFunc([]cluster.Node{w.config[0], h.View.Self}, func(x, y cluster.Node) bool {
			return x.Name == y.Name
		}))
	}
	var standbys map[[2]netip.Addr]api.Link
	for count := 2; count <= nodes; count++ {
		a.reload(w.config[:count])
		w.run(time.Second)
		now := a.linkStatuses(w.Now())
		for ends, before := range standbys {
			if now[ends].Standby != before.Standby {
				t.Fatalf("with %d nodes, %+v has the standby %s", count, before, now[ends].Standby)
			}
		}
		standbys = now
	}
	shares := map[string]int{}
	for _, link := range standbys {
		if link.Via == "eth0" {
			shares[link.Standby]++
		}
	}
	if counts := slices.Sorted(maps.Values(shares)); len(counts) != rails-1 || counts[rails-2]-counts[0] > 2 {
		t.Errorf("the first port's links have the standbys %v", shares)
	}
}

func TestBothEndsSettleAfterReloadsAmongFaults(t *testing.T) {
	t.Parallel()
	for seed := range seeds() {
		w := startedWorld(seed)
		w.messageLoss = 0.2
		for range 40 {
			switch c := w.anyCable(); {
			case w.random.IntN(8) == 0:
				w.setHeld(c, true, nil)
			case w.random.IntN(2) == 0 && c.host.Engine != nil:
				c.host.reload(w.anyFile(c.host, 0, 1))
			default:
				w.disturb()
			}
			w.run(w.anyWait())
		}
		w.messageLoss = 0
		for _, h := range w.hosts {
			if h.Engine == nil {
				w.start(h)
			}
			h.reload(w.config)
		}
		w.run(40 * time.Second)
		for _, h := range w.hosts {
			unprotected := 0
			for link := range h.View.LinkIDs() {
				w.checkLeastHeld(t, seed, h, link)
				if h.Engine.HasLink(link) && !h.Engine.IsProtected(link) {
					unprotected++
				}
			}
			if counted := h.Engine.CountedUnprotected(); counted != unprotected {
				t.Errorf("seed %d: %d links are unprotected, and %d are counted", seed, unprotected, counted)
			}
		}
	}
}

func TestAReloadHandsOutEveryLinkAgain(t *testing.T) {
	w := newWorld(3, 2, 0)
	a := w.hosts[0]
	w.start(a)
	w.start(w.hosts[1])
	w.run(time.Second)
	var updates, reports, peerings int
	w.onWork = func(h *host, work failover.Work) {
		if h == a {
			updates += len(work.Updates)
			reports += len(work.Reports)
			peerings += len(work.Peerings)
		}
	}
	a.reload(w.config)
	w.run(time.Second)
	if updates != 4 || reports != 4 || peerings != 2 { // nothing is known of the third node
		t.Errorf("%d updates, %d reports and %d peerings", updates, reports, peerings)
	}
}

func TestALinkWhosePathIsLostInAReloadReturnsHome(t *testing.T) {
	for name, change := range map[string]func([]cluster.Port) []cluster.Port{
		"removed": func(ports []cluster.Port) []cluster.Port { return ports[:1] },
		"weight 0": func(ports []cluster.Port) []cluster.Port {
			ports[1].NeverBackup = true
			return ports
		},
	} {
		w, a, b := startedPair(asConfigured)
		w.setHeld(a.cables[0], true, nil)
		w.run(time.Second)
		if a.rail(0) != 1 {
			t.Fatal("the link has not left its held port")
		}
		nodes := slices.Clone(w.config)
		nodes[0].Ports = change(slices.Clone(nodes[0].Ports))
		a.Engine.SetHolds(w.Now(), nil)
		a.reload(nodes)
		w.run(time.Millisecond)
		if a.rail(0) != 0 || b.rail(0) != 0 {
			t.Errorf("%s: the link leaves by rail %d and returns by rail %d", name, a.rail(0), b.rail(0))
		}
	}
}

func TestALinkStaysMarkedActiveWhenItsPeerIsRenamed(t *testing.T) {
	w, a, _ := startedPair(asConfigured)
	a.Engine.SetActive(w.Now(), 0, true)
	nodes := slices.Clone(w.config)
	nodes[1].Name = "renamed"
	a.reload(nodes)
	if isActive, _, _ := a.Engine.Requests(0); !isActive {
		t.Error("the link has lost its mark")
	}
}

func TestAReloadKeepsAHoldDownAndWhatRuntimesAskedFor(t *testing.T) {
	w, a, _ := startedPair(asConfigured)
	for range 2 { // two flaps earn a hold-down of 4 s
		a.cables[0].SetState(linkstate.PortNoCarrier)
		w.run(500 * time.Millisecond)
		a.cables[0].SetState(linkstate.PortUp)
		w.run(500 * time.Millisecond)
	}
	port := a.View.Self.Ports[1].Address
	a.Engine.SetActive(w.Now(), 0, true)
	a.Engine.SetHints(w.Now(), 0, []wire.Hint{{Ports: []netip.Addr{port}, Best: 1}})
	a.Engine.PlanSwitch(w.Now(), w.Now(), hold.ChangeSet{Changes: []hold.Change{{Port: port, Hold: true}}}, nil, nil)
	a.reload(w.config)
	if isActive, hasHints, hasPlans := a.Engine.Requests(0); !isActive || !hasHints || !hasPlans {
		t.Errorf("the link is active: %t, has hints: %t, has plans: %t", isActive, hasHints, hasPlans)
	}
	w.run(3 * time.Second)
	if a.rail(0) != 1 {
		t.Error("the link came home before its hold-down had ended")
	}
	w.run(2 * time.Second)
	if a.rail(0) != 0 || a.Engine.Moves() != 2 {
		t.Errorf("the link is on rail %d after %d moves", a.rail(0), a.Engine.Moves())
	}
}

func TestASwitchPlanOutlivesAReloadThatRemovesAPeer(t *testing.T) {
	for _, provenFirst := range []bool{false, true} {
		w := newWorld(3, 2, 0)
		w.startAll()
		w.run(time.Second)
		a, port := w.hosts[0], w.hosts[0].View.Self.Ports[0].Address
		changes := hold.ChangeSet{Changes: []hold.Change{{Port: port, Hold: true}}}
		plan := a.Engine.PlanSwitch(w.Now(), w.Now(), changes, nil, []failover.Hold{{Port: port}})
		if provenFirst {
			w.run(100 * time.Millisecond)
		}
		a.reload(slices.Delete(slices.Clone(w.config), 1, 2))
		w.run(100 * time.Millisecond)
		isFinished := plan.Finished()
		moves, refusal := plan.End()
		if !isFinished || refusal != nil || len(moves) != 1 || a.View.Paths[moves[0].To].Local != 1 {
			t.Errorf("finished: %t, with the moves %v and the refusal %v", isFinished, moves, refusal)
		}
	}
}
