package test

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
)

// kernelState lists all that nicd might touch, less what the kernel changes by itself.
func (c *cluster) kernelState(node *lab.Node) string {
	c.t.Helper()
	return fmt.Sprintln(c.programs(node.Ports[0]), c.programs(node.Ports[1])) + c.shell(node, `{ ip -4 rule; ip -6 rule; ip route show table all; ip -o address | cut -d: -f2-; tc qdisc
		for port in eth0 eth1; do tc filter show dev $port ingress; tc filter show dev $port egress; done
		grep -r . /proc/sys/net/ipv[46]/conf/ 2>/dev/null; } | grep -v fe80:: | sort`)
}

func TestCleanupLeavesTheKernelAsItWasFound(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newCluster(t, lab.Spec{IPv6: ipv6})
		c.shell(c.a, `sysctl -qw net.ipv4.conf.all.rp_filter=1; ip rule add priority 1000 lookup 1000
			tc qdisc add dev eth1 clsact; tc filter add dev eth1 ingress priority 1 protocol ip u32 match ip dst 192.0.2.1 classid 1:1`)
		before := c.kernelState(c.a)
		from, to := c.a.Ports[0], c.b.Ports[0]
		c.must(c.Protect(c.ctx), from.SetDown())
		c.awaitVia(from, to, "eth1")
		c.startTraffic(from, to) // through the strict reverse-path filter
		c.must(c.a.Stop(), c.WriteConfig("broken"))

		cleanup := []string{"cleanup", "--config", c.ConfigPath(), "--state-dir", c.a.StateDir()}
		c.wantExit(c.a, 1, "1 link on a backup", cleanup...)
		if r := c.run(c.a, static, "cleanup", "--force", "--state-dir", c.Dir); !strings.Contains(r.stderr, "has no record of eth0, eth1") {
			t.Errorf("with the wrong state directory: %+v", r)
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

func TestOpenConnectionsLearnTheMinimumRTO(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newCluster(t, lab.Spec{IPv6: ipv6})
		connect := func() *lab.TCPStream {
			stream, err := c.StartTCP(c.ctx, c.a, c.b.Ports[0], time.Millisecond)
			c.must(err)
			return stream
		}
		hasLowRTO := func(stream *lab.TCPStream) bool {
			_, reportErr := stream.Report(c.ctx)
			raw, err := stream.Conn.SyscallConn()
			c.must(reportErr, err)
			var info *unix.TCPInfo
			controlErr := raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) })
			c.must(controlErr, err)
			return time.Duration(info.Rto)*time.Microsecond < 200*time.Millisecond
		}

		// The rules come first here, and the routes only with b's hello.
		stream := connect()
		c.must(c.a.StartDaemon())
		c.awaitLog(c.a, "started")
		if hasLowRTO(stream) {
			t.Fatal("the RTO is low before the peer has said hello")
		}
		c.must(c.Protect(c.ctx))
		c.await("a low RTO", func() bool { return hasLowRTO(stream) })

		c.must(c.a.Stop(), c.WriteConfig(c.Config()+"[network]\nrto_min = \"off\""), c.Protect(c.ctx))
		if hasLowRTO(connect()) {
			t.Error("the RTO is low although rto_min is off")
		}
	})
}

func TestRoutesInheritFromTheHostsOwnSourceRules(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newCluster(t, lab.Spec{IPv6: ipv6})
		ip, bits := "ip -4", 24
		if ipv6 {
			ip, bits = "ip -6", 64
		}
		for _, node := range c.Nodes {
			for rail, metrics := range []string{"mtu lock 1400 initcwnd 33", "mtu 1350"} {
				port := node.Ports[rail]
				subnet, _ := port.Address.Prefix(bits)
				c.shell(node, "%[1]s rule add priority 100%[2]d from %[3]s lookup 10%[2]d; %[1]s route add %[4]s dev %[5]s table 10%[2]d %[6]s",
					ip, rail, port.Address, subnet, port.Device, metrics)
			}
		}
		from, to := c.a.Ports[0], c.b.Ports[0]
		awaitRoute := func(pattern string) {
			t.Helper()
			c.await("a route like "+pattern, func() bool {
				return regexp.MustCompile(pattern).MatchString(c.shell(c.a, "%s -o route get %s from %s", ip, to.Address, from.Address))
			})
		}
		c.must(c.Protect(c.ctx))
		awaitRoute(`dev eth0 table 74\d\d .*mtu lock 1400 .*initcwnd 33 .*rto_min lock 5ms`)
		streams := c.startTraffic(from, to)
		c.must(from.Cut())
		const detour = `dev eth1 table 74\d\d .*mtu lock 1350 .*initcwnd 33 .*rto_min lock 5ms`
		awaitRoute(detour)
		streams.flows()
		c.must(c.a.Stop(), c.a.StartDaemon())
		c.awaitVia(from, to, "eth1")
		awaitRoute(detour)
	})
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
		c.shell(node, "sysctl -qw net.ipv4.conf.all.arp_filter=1 net.ipv4.conf.all.arp_ignore=2 net.ipv4.conf.all.rp_filter=1")
	}
	from, to := c.a.Ports[0], c.b.Ports[0]
	c.must(c.Protect(c.ctx))
	streams := c.startTraffic(from, to)
	c.must(from.SetDown())
	c.awaitVia(from, to, "eth1")
	streams.flows()
	c.shell(c.b, "ip neighbour flush dev eth0")
	c.must(from.SetUp(), c.AwaitHome(c.ctx))
	streams.losesNothing()
}

func TestARouteThatCannotBeCopiedStaysInCharge(t *testing.T) {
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
