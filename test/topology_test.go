package test

import (
	"bytes"
	"math/rand/v2"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

// filterBySource does for IPv6 what the router's rp_filter does for IPv4.
func (c *cluster) filterBySource() {
	c.inFabric(`nft "table ip6 guard { chain forward { type filter hook forward priority 0; ` +
		`fib saddr . iif oif missing drop; }; }"`)
}

// largeDatagramsCross waits until a datagram of several fragments arrives whole. Path-MTU discovery may cost the first.
func (c *cluster) largeDatagramsCross(from, to *lab.Port) {
	c.t.Helper()
	var receiver, sender *net.UDPConn
	listen := func(port *lab.Port, conn **net.UDPConn) error {
		return port.Node.Do(func() (err error) {
			*conn, err = net.ListenUDP("udp", &net.UDPAddr{IP: port.Address.AsSlice()})
			return err
		})
	}
	c.must(listen(to, &receiver), listen(from, &sender))
	defer receiver.Close()
	defer sender.Close()
	sent, received := make([]byte, 20000), make([]byte, 1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	c.await("a large datagram", func() bool {
		_, _ = sender.WriteTo(sent, receiver.LocalAddr())
		c.must(receiver.SetReadDeadline(time.Now().Add(100 * time.Millisecond)))
		size, _, _ := receiver.ReadFrom(received)
		return bytes.Equal(received[:size], sent)
	})
}

func TestAcrossRouters(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newCluster(t, lab.Spec{Topology: lab.Routed, Rails: 4, IPv6: ipv6, Settings: quickFailback})
		c.filterBySource()
		c.must(c.Protect(c.ctx))
		var streams []*traffic
		for rail := range 2 {
			streams = append(streams, c.startTraffic(c.a.Ports[rail], c.b.Ports[rail]))
		}
		each := func(check func(*traffic)) {
			for _, s := range streams {
				check(s)
			}
		}
		c.wantExit(c.a, 0, "moved 1 link", "drain", "a/eth0")
		c.wantExit(c.a, 0, "moved 1 link", "undrain", "a/eth0")
		each((*traffic).losesNothing)

		// Three homes end on one backup.
		c.must(c.a.Ports[0].Cut(), c.b.Ports[1].Blackhole(lab.BothWays), c.b.Ports[2].SetDown())
		for rail := range 3 {
			c.awaitVia(c.a.Ports[rail], c.b.Ports[rail], "eth3")
			c.largeDatagramsCross(c.a.Ports[rail], c.b.Ports[rail])
		}
		each((*traffic).recovers)
		for _, node := range c.Nodes {
			node.Kill()
			c.must(node.StartDaemon())
			c.awaitVia(c.a.Ports[0], c.b.Ports[0], "eth3")
		}
		each((*traffic).losesNothing)
		c.must(c.a.Ports[0].Plug(), c.b.Ports[1].Blackhole(lab.Neither), c.b.Ports[2].SetUp(), c.AwaitHome(c.ctx))
		each((*traffic).losesNothing)
	})
}

func TestADetourLearnsItsPathsMTU(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newCluster(t, lab.Spec{Topology: lab.Routed, IPv6: ipv6})
		from, to := c.a.Ports[0], c.b.Ports[0]
		for _, node := range c.Nodes { // a narrow link somewhere on rail 1
			c.inFabric("ip route replace %s dev %s mtu lock 1400", node.Ports[1].Address, node.Ports[1].SwitchPort())
		}
		c.must(c.Protect(c.ctx))
		traffic := c.startTraffic(from, to)
		c.must(from.Cut())
		c.awaitVia(from, to, "eth1")
		traffic.recovers()
		c.largeDatagramsCross(from, to)
		c.largeDatagramsCross(to, from)
	})
}

func TestProbingFindsWhoReachesWhom(t *testing.T) {
	for name, want := range map[string]struct {
		spec  lab.Spec
		links int
	}{
		"switched": {lab.Spec{NoRails: true, Rails: 3}, 3},
		"routed":   {lab.Spec{NoRails: true, Rails: 8, Topology: lab.Routed}, 8},
		"meshed":   {lab.Spec{Rails: 3, Topology: lab.Meshed}, 9},
	} {
		t.Run(name, func(t *testing.T) {
			bothVersions(t, func(t *testing.T, ipv6 bool) {
				spec := want.spec
				spec.IPv6 = ipv6
				c := newProtectedCluster(t, spec)
				c.await("every link", func() bool {
					return len(c.status(c.a).Links) == want.links && len(c.status(c.b).Links) == want.links
				})
				c.must(c.Protect(c.ctx))
				from, to := c.a.Ports[1], c.b.Ports[1]
				traffic := c.startTraffic(from, to)
				if source := traffic.tcp.Conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr(); source != from.Address {
					t.Errorf("an unbound socket got the address %s", source)
				}
				c.must(to.Cut())
				traffic.recovers()

				// A restarted daemon takes over the same path.
				before := c.awaitCode(from, to, api.CodePeerPortDown)
				c.must(c.b.Stop(), c.a.Stop(), c.a.StartDaemon())
				if after := c.link(from, to); after.Via != before.Via || after.ViaRemote != before.ViaRemote {
					t.Errorf("the link was %+v, and is %+v", before, after)
				}
				traffic.losesNothing()
			})
		})
	}
}

func TestAPairThatNeverCouldTalkIsNoLinkAndNoAlarm(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Topology: lab.Flat})
	// One subnet, but the fabric keeps the rails apart.
	c.inFabric("ip link add rail1 up type bridge; ip link set a-eth1 master rail1; ip link set b-eth1 master rail1")
	c.must(c.Protect(c.ctx))
	c.awaitLog(c.a, "no link is unprotected")
	if links := c.status(c.a).Links; len(links) != 2 || strings.Contains(c.a.Log(), "warning") {
		t.Errorf("got %+v", links)
	}
	c.wantMoves(0)
}

func TestAFlatLinkIsProtectedAsFarAsItsPortsAllow(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Topology: lab.Flat})
	c.must(c.b.Ports[1].Remove()) // it would answer ARP in the other's name
	c.b.Ports = c.b.Ports[:1]
	c.must(c.WriteConfig(c.Config()), c.Protect(c.ctx), c.a.Ports[0].Cut())
	c.await("a link with no port to spare", func() bool {
		link := c.link(c.a.Ports[0], c.b.Ports[0])
		return link.OnBackup && !link.Protected
	})
}

func TestAFlatFabric(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newCluster(t, lab.Spec{Topology: lab.Flat, IPv6: ipv6, Settings: quickFailback})
		from, to := c.a.Ports[0], c.b.Ports[0]
		traffic := c.startTraffic(from, to)
		if !ipv6 { // b's other port has answered in eth0's name, as it may while arp_ignore is 0
			mac := strings.Fields(c.shell(c.b, "ip -brief link show eth1"))[2]
			c.shell(c.a, "ip neighbour replace %s dev eth0 lladdr %s nud reachable", to.Address, mac)
		}
		allFour := func() bool { return len(c.status(c.a).Links) == 4 && len(c.status(c.b).Links) == 4 }
		c.must(c.Protect(c.ctx))
		c.await("four links", allFour)
		c.must(c.Protect(c.ctx))
		c.wantMoves(0)

		// A reply by way of eth0 does not count for eth1.
		c.must(c.a.Ports[1].Blackhole(lab.BothWays))
		c.awaitCode(c.a.Ports[1], to, api.CodeSilent)
		c.awaitCode(c.a.Ports[1], c.b.Ports[1], api.CodeSilent)
		c.must(c.a.Ports[1].Blackhole(lab.Neither), c.AwaitHome(c.ctx))
		traffic.losesNothing()

		for _, end := range []struct{ cut, other *lab.Port }{{from, to}, {to, from}} {
			c.must(end.cut.Cut())
			c.await("only one end moved", func() bool {
				return c.link(end.cut, end.other).Via == "eth1" &&
					c.link(end.other, end.cut).OnBackup && c.link(end.other, end.cut).Via == "eth0"
			})
			traffic.recovers()
			c.await("both ends to say that one port is left", func() bool {
				return !c.link(end.cut, end.other).Protected &&
					!c.link(end.other, end.cut).Protected && c.link(end.other, end.cut).Standby != ""
			})
			c.must(end.cut.Plug(), c.AwaitHome(c.ctx))
		}
	})
}

func TestAcrossRoutersTrafficThatLeavesByAnotherPortFailsOver(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Topology: lab.Routed})
	c.inFabric("sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.a-eth0.rp_filter=0")
	c.shell(c.a, "sysctl -qw net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.eth1.rp_filter=0")
	from, to, preferred := c.a.Ports[1], c.b.Ports[1], c.a.Ports[0]
	c.shell(c.a, "ip route add %s via %s src %s", to.Address, preferred.Address.Prev(), from.Address)
	c.must(c.Protect(c.ctx))
	streams := c.startTraffic(from, to)
	streams.leavesBy(preferred)
	c.must(preferred.Blackhole(lab.BothWays))
	streams.recovers()
}

func TestAFallbackGivesWayWhenTheHomesDefaultRouteReturns(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Topology: lab.Routed, Settings: noFailback})
	from, to := c.a.Ports[0], c.b.Ports[0]
	routeByDefault := func() {
		c.shell(c.a, "ip route add default via %s; ip route delete 10.0.0.0/16", from.Address.Prev())
	}
	awaitRoute := func(words string) {
		t.Helper()
		c.await("a route by "+words, func() bool {
			return strings.Contains(c.run(c.a, "ip", "route", "get", to.Address.String()).stdout, words)
		})
	}
	routeByDefault()
	c.must(c.Protect(c.ctx))
	streams := c.startTraffic(from, to)
	awaitRoute("dev eth0")
	c.must(from.SetDown())
	awaitRoute("dev eth1 table 7499")
	streams.recovers()
	c.must(from.SetUp())
	routeByDefault()
	awaitRoute("dev eth0")
	c.wantVia(from, to, "eth1")
	streams.recovers()
}
