package test

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nicd/nicd/internal/lab"
)

// kernelState lists all that nicd might touch, less what the kernel changes by itself.
func (c *cluster) kernelState(node *lab.Node) string {
	c.t.Helper()
	loopback := &lab.Port{Node: node, Device: "lo"}
	programs := fmt.Sprintln(c.programs(node.Ports[0]), c.programs(node.Ports[1]), c.programs(loopback))
	return programs + c.shell(node, `{ ip -4 rule; ip -6 rule
		ip route show table all; ip neighbour show nud permanent; ip -o address | cut -d: -f2-; tc qdisc
		for port in eth0 eth1; do tc filter show dev $port ingress; tc filter show dev $port egress; done
		grep -r . /proc/sys/net/ipv[46]/conf/ 2>/dev/null; } | grep -v fe80:: | sort`)
}

func TestCleanupLeavesTheKernelAsItWasFound(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newCluster(t, lab.Spec{IPv6: ipv6})
		c.shell(c.a, `sysctl -qw net.ipv4.conf.all.rp_filter=1; ip rule add priority 1000 lookup 1000
			tc qdisc add dev eth1 clsact; `+
			`tc filter add dev eth1 ingress priority 1 protocol ip u32 match ip dst 192.0.2.1 classid 1:1`)
		before := c.kernelState(c.a)
		from, to := c.a.Ports[0], c.b.Ports[0]
		c.must(c.Protect(c.ctx), from.SetDown())
		c.awaitVia(from, to, "eth1")
		c.await("the address, which IPv6 keeps on lo", func() bool {
			return strings.Contains(c.shell(c.a, "ip address show -tentative"), " "+from.Address.String()+"/")
		})
		c.startTraffic(from, to) // through the strict reverse-path filter
		c.must(c.a.Stop(), c.WriteConfig("broken"))

		cleanup := []string{"cleanup", "--config", c.ConfigPath(), "--state-dir", c.a.StateDir()}
		c.wantExit(c.a, 1, "1 link on a backup", cleanup...)
		r := c.run(c.a, static, "cleanup", "--force", "--state-dir", c.Dir, "--run-dir", c.Dir)
		if !strings.Contains(r.stderr, "has no record of eth0, eth1") {
			t.Errorf("with the wrong directories: %+v", r)
		}
		c.wantExit(c.a, 0, "removed nicd's routes", cleanup...)
		c.wantExit(c.a, 0, "removed nicd's routes", cleanup...)
		c.must(from.SetUp())
		c.awaitKernel(c.a, before)
		if files := c.shell(c.a, "ls %s", c.a.StateDir()); files != "" {
			t.Errorf("left in the state directory: %s", files)
		}
	})
}

func TestOtherPeoplesFiltersStillSeePackets(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	streams := c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	c.shell(c.a, `ip link add tap0 type veth peer name tap1; ip link set tap0 up; ip link set tap1 up
		tc qdisc replace dev eth0 clsact
		tc filter add dev eth0 ingress priority 9 protocol ip u32 match u32 0 0 action mirred egress mirror dev tap0`)
	c.a.Kill()
	c.must(c.Protect(c.ctx))
	streams.leavesBy(&lab.Port{Node: c.a, Device: "tap0"})
}

func TestAFallbackRouteInheritsFromTheHostsOwnSourceRule(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newCluster(t, lab.Spec{IPv6: ipv6})
		from, to := c.a.Ports[0], c.b.Ports[0]
		ip, bits := "ip -4", 24
		if ipv6 {
			ip, bits = "ip -6", 64
		}
		subnet, _ := from.Address.Prefix(bits)
		c.shell(c.a, `%[1]s rule add from %[2]s lookup 100
			%[1]s route add %[3]s dev eth0 table 100 mtu lock 1400 initcwnd 33`, ip, from.Address, subnet)
		awaitRoute := func(pattern string) {
			t.Helper()
			c.await("a route like "+pattern, func() bool {
				found := c.run(c.a, "sh", "-c", fmt.Sprintf("%s -o route get %s from %s", ip, to.Address, from.Address))
				return regexp.MustCompile(pattern).MatchString(found.stdout)
			})
		}
		c.must(c.Protect(c.ctx))
		streams := c.startTraffic(from, to)
		awaitRoute(`dev eth0 table 100 .*mtu lock 1400 .*initcwnd 33`)
		c.must(from.SetDown())
		const fallback = `dev eth1 table 7499 .*mtu lock 1400 .*initcwnd 33`
		awaitRoute(fallback)
		streams.flows()
		c.must(c.a.Stop(), c.a.StartDaemon())
		c.awaitVia(from, to, "eth1")
		awaitRoute(fallback)
		streams.losesNothing()
	})
}

func TestAFlatFabricWhoseHostsFilterStrictlyAndRouteByOnePort(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Topology: lab.Flat, Settings: quickFailback})
	for _, node := range c.Nodes {
		c.shell(node, "for scope in all eth0 eth1; do sysctl -qw net.ipv4.conf.$scope.rp_filter=1; done")
	}
	from, to := c.a.Ports[0], c.b.Ports[0]
	// Without nicd, eth0 answers ARP for both addresses, and carries both streams.
	streams := []*traffic{c.startTraffic(from, to), c.startTraffic(from, c.b.Ports[1])}
	c.must(c.Protect(c.ctx))
	c.await("four links", func() bool { return len(c.status(c.a).Links) == 4 && len(c.status(c.b).Links) == 4 })
	c.must(c.Protect(c.ctx))
	for _, s := range streams {
		s.losesNothing()
	}
	for _, victim := range []*lab.Port{from, to} {
		c.must(victim.Cut())
		for _, s := range streams {
			s.recovers()
		}
		c.must(victim.Plug(), c.AwaitHome(c.ctx))
	}
}

func TestAPeersSecondAddressIsReachedWhileTheHomeIsSetDown(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newProtectedCluster(t, lab.Spec{IPv6: ipv6})
		from, second := c.a.Ports[0], *c.b.Ports[0]
		second.Address = second.Address.Next()
		c.shell(c.b, "ip address add %s dev eth0 nodad 2>/dev/null", second.Address)
		streams := c.startTraffic(from, &second)
		c.await("a fallback route", func() bool {
			return strings.Contains(c.fallbackRoutes(c.a), second.Address.String())
		})
		c.must(from.SetDown())
		c.awaitVia(from, c.b.Ports[0], "eth1")
		streams.recovers()
	})
}

// fallbackRoutes lists nicd's routes to other nodes.
func (c *cluster) fallbackRoutes(node *lab.Node) string {
	c.t.Helper()
	return c.shell(node, "for ip in -4 -6; do ip $ip route show table all proto 74; done | grep via || true")
}

func TestPortsNeedOnlyAnAddress(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newCluster(t, lab.Spec{IPv6: ipv6, Settings: quickFailback})
		bare := regexp.MustCompile(`, device = .* }`).ReplaceAllString(c.Config(), " }")
		c.must(c.WriteConfig(bare), c.Protect(c.ctx))
		if links := c.status(c.a).Links; len(links) != 2 {
			t.Errorf("want one link for each subnet, got %+v", links)
		}
		from, to := c.a.Ports[0], c.b.Ports[0]
		streams := c.startTraffic(from, to)
		c.must(from.SetDown())
		c.awaitVia(from, to, "eth1")
		streams.flows()
		c.must(c.a.Stop(), c.a.StartDaemon())
		c.awaitLog(c.a, "taking over 2 links")
		c.must(from.SetUp(), c.AwaitHome(c.ctx))
		streams.losesNothing()
	})
}

func TestBothIPVersionsOnTheSameDevices(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	for n, node := range c.Nodes {
		for rail := range 2 {
			port := *node.Ports[rail]
			port.Address = netip.MustParseAddr(fmt.Sprintf("fd00:%d::%d", rail, n+1))
			c.shell(node, "ip address add %s/64 dev %s nodad", port.Address, port.Device)
			node.Ports = append(node.Ports, &port)
		}
	}
	c.must(c.WriteConfig(c.Config()), c.Protect(c.ctx))
	four, six := c.startTraffic(c.a.Ports[0], c.b.Ports[0]), c.startTraffic(c.a.Ports[2], c.b.Ports[2])
	c.must(c.a.Ports[0].Cut())
	four.flows()
	six.flows()
}

func TestFailbackWhereARPIsFiltered(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Settings: quickFailback})
	for _, node := range c.Nodes {
		c.shell(node, "sysctl -qw net.ipv4.conf.all.arp_filter=1 net.ipv4.conf.all.arp_ignore=2 "+
			"net.ipv4.conf.all.rp_filter=1")
	}
	from, to := c.a.Ports[0], c.b.Ports[0]
	c.must(c.Protect(c.ctx))
	streams := c.startTraffic(from, to)
	c.must(from.SetDown())
	c.awaitVia(from, to, "eth1")
	streams.flows()
	c.shell(c.b, "ip neighbour flush dev eth0")
	c.must(from.SetUp())
	streams.flows() // the strict filter may drop what comes while the kernel adds the route
	c.must(c.AwaitHome(c.ctx))
	streams.losesNothing()
}

// When the home is set up, its route is back at once, and the strict reverse-path filter expects the home again.
func TestAHomeThatIsSetUpLosesNothingBeforeTheDaemonHears(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	from, to := c.a.Ports[0], c.b.Ports[0]
	c.must(c.a.Sysctl("ipv4/conf/all/rp_filter", "1"), c.Protect(c.ctx), from.SetDown())
	c.awaitVia(from, to, "eth1")
	paced := c.newPacer(to, from)
	c.await("a datagram", func() bool { return paced.send(1) == 0 })
	c.must(c.a.Process().Signal(syscall.SIGSTOP), from.SetUp())
	if lost := paced.send(10); lost > 0 {
		t.Errorf("lost %d datagrams", lost)
	}
}

func TestAPeerThatIsItsOwnGatewayFailsOver(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	from, to := c.a.Ports[0], c.b.Ports[0]
	c.shell(c.a, "ip route add %[1]s via %[1]s dev eth0 onlink", to.Address)
	c.must(c.Protect(c.ctx))
	streams := c.startTraffic(from, to)
	streams.leavesBy(from)
	c.must(from.Cut())
	streams.flows()
}

// In a container, /proc/sys is read-only.
func TestTheDaemonNeedsNoSysctl(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	const readOnly = `mount --bind /proc/sys /proc/sys; mount -o remount,bind,ro /proc/sys; exec "$@"`
	c.start(c.a, "unshare", "--mount", "sh", "-ec", readOnly, "sh",
		static, "run", "--config", c.ConfigPath(), "--state-dir", c.a.StateDir())
	c.must(c.b.StartDaemon(), c.a.AwaitProtected(c.ctx), c.b.AwaitProtected(c.ctx))
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startTraffic(from, to)
	c.must(from.Cut())
	c.awaitVia(from, to, "eth1")
	streams.flows()
}

func TestProbesHaveTheDSCPAndThePriorityOfTheirClass(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: "[detect]\ndscp = 26\n"})
	c.shell(c.a, `nft 'table inet t { chain out { type filter hook output priority 0
		udp dport 7471 ip dscp 26 meta priority 0:3 counter accept; udp dport 7471 counter; }; }'`)
	var counts [][]string
	c.await("a probe", func() bool {
		counts = regexp.MustCompile(`packets (\d+)`).FindAllStringSubmatch(c.shell(c.a, "nft list table inet t"), -1)
		return counts[0][1] != "0" || counts[1][1] != "0"
	})
	if counts[1][1] != "0" {
		t.Errorf("%s packets were of another class", counts[1][1])
	}
}

func (c *cluster) awaitKernel(node *lab.Node, before string) {
	c.t.Helper()
	if lab.Await(c.ctx, func() bool { return c.kernelState(node) == before }) != nil {
		c.ctx = c.t.Context()
		c.t.Errorf("node %s: %s", node.Name, cmp.Diff(before, c.kernelState(node)))
	}
}
