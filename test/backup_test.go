package test

import (
	"fmt"
	"maps"
	"net/netip"
	"strings"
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

func TestAMuchSlowerPortIsALastResort(t *testing.T) {
	t.Parallel()
	speeds := map[int]string{0: `speed = "100Gbit"`, 1: `speed = "100Gbit"`, 2: `speed = "1Gbit"`}
	c := newProtectedCluster(t, lab.Spec{Rails: 3, PortKeys: speeds})
	from, to := c.a.Ports[0], c.b.Ports[0]
	// The queue delays the fast backup's probes by some milliseconds.
	c.shell(c.a, "tc qdisc add dev eth1 root tbf rate 20mbit burst 3000 limit 8000")
	_, err := c.StartUDP(c.a.Ports[1], c.b.Ports[1], lab.UDPOptions{Interval: 400 * time.Microsecond, Size: 1200})
	c.must(err)
	c.awaitOutput(c.a, 0, "a last resort, with 1Gbit against 100Gbit", "explain", "b")
	c.await("many probes by way of the queue", func() bool { return c.status(c.a).Ports[1].Probes.Timed > 20 })
	c.await("the fast standby", func() bool { return c.link(from, to).Standby == "eth1" })
}

func TestALinkLeavesALastResortOnceAFastBackupWorks(t *testing.T) {
	t.Parallel()
	speeds := map[int]string{0: `speed = "100Gbit"`, 1: `speed = "100Gbit"`, 2: `speed = "1Gbit"`}
	c := newProtectedCluster(t, lab.Spec{Rails: 3, PortKeys: speeds, Settings: quickFailback})
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startTraffic(from, to)
	c.must(c.a.Ports[1].Cut(), from.Cut())
	c.awaitVia(from, to, "eth2")
	streams.recovers()
	c.must(c.a.Ports[1].Plug())
	c.awaitVia(from, to, "eth1")
	streams.losesNothing()
}

func TestPortsOnOneCableAreNoBackupForEachOther(t *testing.T) {
	t.Parallel()
	for name, second := range map[string]string{
		"a second address": "ip address add 10.0.7.1/16 dev eth0",
		"a macvlan":        "ip link add second link eth0 up type macvlan; ip address add 10.0.7.1/16 dev second",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, lab.Spec{Topology: lab.Flat})
			c.must(c.a.Ports[1].Remove())
			c.shell(c.a, "%s", second)
			entry := fmt.Sprintf("[[node]]\nname = 'a'\nport = [{ address = '%s' }, { address = '10.0.7.1' }]\n",
				c.a.Ports[0].Address)
			c.must(c.WriteConfig("key_file = 'key'\n"+entry+c.Entry(c.b)), c.a.StartDaemon(), c.b.StartDaemon())
			for _, ends := range [][2]*lab.Port{{c.a.Ports[0], c.b.Ports[0]}, {c.b.Ports[0], c.a.Ports[0]}} {
				c.await("a standby, and the shared cable named", func() bool {
					link := c.link(ends[0], ends[1])
					return link.Standby != "" && !link.Protected && strings.Contains(link.Reason, "share one cable")
				})
			}
		})
	}
}
