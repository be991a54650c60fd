package test

import (
	"maps"
	"net/netip"
	"testing"
	"time"

	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/lab"
)

// spread counts a port's links by the device that they are on.
func (c *cluster) spread(home *lab.Port) map[string]int {
	counts := map[string]int{}
	for _, link := range c.status(home.Node).Links {
		if link.Local == home.Address {
			counts[link.Via]++
		}
	}
	return counts
}

func (c *cluster) awaitStandby(from, to *lab.Port, device string) {
	c.t.Helper()
	c.await("both ends' standby on "+device, func() bool {
		return c.link(from, to).Standby == device && c.link(to, from).Standby == device
	})
}

func TestADeadOrDrainedPortsLinksSpreadByWeight(t *testing.T) {
	weights := map[int]string{1: "weight = 1", 2: "weight = 3"}
	c := newProtectedCluster(t, lab.Spec{Nodes: 9, Rails: 3, Settings: quickFailback, PortKeys: weights})
	port := c.Nodes[4].Ports[0]
	want := map[string]int{"eth1": 2, "eth2": 6}
	c.await("the standbys by weight", func() bool {
		counts := map[string]int{}
		for _, node := range c.Nodes {
			there := c.link(port, node.Ports[0])
			if node != port.Node && there.Standby == c.link(node.Ports[0], port).Standby {
				counts[there.Standby]++
			}
		}
		return maps.Equal(counts, want)
	})
	traffic := c.startTraffic(c.a.Ports[0], port)
	c.wantExit(c.a, 0, "", "drain", port.String())
	if got := c.spread(port); !maps.Equal(got, want) {
		t.Errorf("drained: %v", got)
	}
	c.wantExit(c.a, 0, "", "undrain", port.String())
	traffic.losesNothing()
	c.must(c.AwaitHome(c.ctx), port.Cut())
	c.await("the links by weight", func() bool { return maps.Equal(c.spread(port), want) })
	traffic.recovers()
}

func TestACrowdedBackupComesLastAndNothingMovesForThat(t *testing.T) {
	for _, metric := range []string{"delay", "queue"} {
		t.Run(metric, func(t *testing.T) {
			t.Parallel()
			settings := "[backup]\nrank_by = '" + metric + "'\n[detect]\nsilence = '200ms'\n"
			c := newProtectedCluster(t, lab.Spec{Rails: 3, Settings: settings})
			from, to := c.a.Ports[0], c.b.Ports[0]
			c.awaitStandby(from, to, "eth1")
			// The queue is at the end that is not the link's primary.
			c.shell(c.b, "tc qdisc add dev eth1 root tbf rate 5mbit burst 4k latency 80ms")
			flood := lab.UDPOptions{Interval: 2 * time.Millisecond, Size: 1400, OneWay: true}
			_, err := c.StartUDP(c.b.Ports[1], c.a.Ports[1], flood)
			c.must(err)
			c.awaitStandby(from, to, "eth2")
			c.shell(c.b, "tc qdisc del dev eth1 root")
			c.awaitStandby(from, to, "eth1")
			c.wantMoves(0)
		})
	}
}

func TestARuntimesHintChoosesTheStandbyFromEitherEnd(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Rails: 4})
	from, to := c.a.Ports[0], c.b.Ports[0]
	for _, node := range c.Nodes {
		channel := c.attach(node, hdc.Options{})
		channel.Hint([]netip.Addr{node.Ports[2].Address, node.Ports[3].Address}, 1)
		c.awaitStandby(from, to, "eth2")
		c.must(node.Ports[2].Cut())
		c.awaitStandby(from, to, "eth3")
		channel.Close()
		c.awaitStandby(from, to, "eth1")
		c.must(node.Ports[2].Plug(), c.AwaitHome(c.ctx))
		c.must(c.a.Stop(), c.b.Stop(), c.Protect(c.ctx)) // to forget the flap
	}
}
