package test

import (
	"testing"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/crowd"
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
	c.wantMoves(3 * peers)
}
