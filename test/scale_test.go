package test

import (
	"testing"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/crowd"
)

func TestEveryPeerOfACrowdHearsOfAFault(t *testing.T) {
	const peers = 150 // several steps' worth, and within a stock neighbour table
	c := newCluster(t, lab.Spec{Rails: 3, Settings: quickFailback})
	others, err := crowd.Gather(c.Lab, peers)
	c.must(err, c.a.StartDaemon(), c.a.AwaitProtected(c.ctx))
	traffic, err := others.StartTraffic()
	c.must(err)
	c.must(traffic.AwaitAway(c.ctx, false))
	c.wantMoves(0)

	port := c.a.Ports[0]
	c.must(port.Cut(), traffic.AwaitAway(c.ctx, true))
	c.await("a notice at every peer", func() bool { return len(others.Notices()) == peers })
	c.must(port.Plug(), c.AwaitHome(c.ctx), traffic.AwaitAway(c.ctx, false))
	c.must(port.Blackhole(lab.BothWays), traffic.AwaitAway(c.ctx, true))
	c.await("a move after each local repair", func() bool { return c.status(c.a).Moves >= 3*peers })
	c.wantMoves(3 * peers)
}

// If each link were repaired by itself, each would lose two datagrams or more.
func TestASilentPortIsRepairedForAllItsLinksAtOnce(t *testing.T) {
	t.Run("rails", func(t *testing.T) { repairSilentPort(t, lab.Switched) })
	t.Run("flat", func(t *testing.T) { repairSilentPort(t, lab.Flat) })
}

func repairSilentPort(t *testing.T, topology lab.Topology) {
	const peers = 200
	c := newCluster(t, lab.Spec{Topology: topology})
	others, err := crowd.Gather(c.Lab, peers)
	c.must(err, c.a.StartDaemon(), c.a.AwaitProtected(c.ctx))
	port := c.a.Ports[0]
	c.must(c.a.Stop(), port.Blackhole(lab.Neither))
	traffic, err := others.StartTraffic()
	c.must(err)
	c.must(traffic.AwaitAway(c.ctx, false), traffic.AwaitRecovery(c.ctx))
	before := traffic.Lost()
	c.must(port.Blackhole(lab.BothWays), traffic.AwaitRecovery(c.ctx))
	if lost := traffic.Lost() - before; lost == 0 || lost >= 2*peers {
		t.Errorf("%d links lost %d datagrams", peers, lost)
	}
	c.must(port.Blackhole(lab.Neither))
	if topology != lab.Flat { // where the crowd has one device, and cannot see which port sent
		c.must(traffic.AwaitAway(c.ctx, false))
	}
}

// Of so many paths, only some are probed at a time. The one path that still works must be found all the same.
func TestTheLastOfManyPathsIsFound(t *testing.T) {
	const rails = 6
	c := newProtectedCluster(t, lab.Spec{Rails: rails, Topology: lab.Flat, Settings: noFailback})
	traffic := c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	for rail := range rails {
		if rail != 5 {
			c.must(c.a.Ports[rail].Blackhole(lab.BothWays))
		}
		if rail != 4 {
			c.must(c.b.Ports[rail].Blackhole(lab.BothWays))
		}
	}
	traffic.flows()
	if from, to := c.a.Ports[0], c.b.Ports[0]; c.link(from, to).Via != "eth5" || c.link(to, from).Via != "eth4" {
		t.Errorf("the traffic flows by %+v", c.link(from, to))
	}
}

func TestNodesWithManyIPv6PortsMeet(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Rails: 32, IPv6: true})
	c.Binary = static // for speed
	c.must(c.Protect(c.ctx))
}
