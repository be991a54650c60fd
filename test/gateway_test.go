package test

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

// A twoRouters is a script that gives node a routes by both of its gateways, which the script calls $g0 and $g1.
type twoRouters struct {
	spec   lab.Spec
	script string
	// setups are the traffic that the link must carry throughout.
	setups []hosts.Setup
}

const (
	useNeigh  = "sysctl -qw net.ipv4.fib_multipath_use_neigh=1; "
	multipath = "nexthop via $g0 nexthop via $g1"
)

// addOutside gives the router addresses that a reaches only by the given routes, and returns a service on each.
// A multipath route hashes the addresses to both of its next hops.
func (s *site) addOutside(routes twoRouters) (services []*hosts.Service) {
	s.t.Helper()
	version, format := "ipv4", "198.51.100.%d"
	if s.IPv6 {
		version, format = "ipv6", "2001:db8::%d"
	}
	s.shell(s.a, `g0=%s g1=%s
		sysctl -qw net.%[3]s.neigh.eth0.base_reachable_time_ms=200 net.%[3]s.neigh.eth0.retrans_time_ms=100
		sysctl -qw net.%[3]s.neigh.eth0.delay_first_probe_time=1
		%s`, s.a.Ports[0].Address.Prev(), s.a.Ports[1].Address.Prev(), version, routes.script)
	if strings.Contains(routes.script, "nexthop") { // multipath may send one port's address by the other
		s.must(s.Fabric.Sysctl("ipv4/conf/all/rp_filter", "2"))
	}
	for i := range 16 {
		address := netip.MustParseAddr(fmt.Sprintf(format, i+1))
		_, err := s.Fabric.Shell(s.ctx, fmt.Sprintf("ip link set lo up; ip address add %s dev lo", address))
		s.must(err)
		service, err := hosts.Serve(s.Lab, hosts.Flow{
			Name:   "to " + address.String(),
			Client: hosts.Endpoint{In: s.a.Namespace},
			Server: hosts.Endpoint{In: s.Fabric},
			To:     netip.AddrPortFrom(address, uint16(6000+i)),
		})
		s.must(err)
		services = append(services, service)
	}
	return services
}

// awaitOutside waits until new sockets reach every service, and returns how many came from eth0's address.
func (s *site) awaitOutside(when string, services []*hosts.Service) int {
	s.t.Helper()
	var fromEth0 atomic.Int32
	s.await(fmt.Sprintf("a reach the outside %s, %s", s.name(), when), func() bool {
		fromEth0.Store(0)
		ctx, cancel := context.WithTimeout(s.ctx, time.Second)
		defer cancel()
		var probes errgroup.Group
		for _, service := range services {
			probes.Go(func() error {
				outcome, err := service.Probe(ctx, smallDatagram)
				if outcome.Request.Source == s.a.Ports[0].Address {
					fromEth0.Add(1)
				}
				return err
			})
		}
		return probes.Wait() == nil
	})
	return int(fromEth0.Load())
}

func (s *site) hasSubstitute() bool {
	s.t.Helper()
	return strings.Contains(s.shell(s.a, "ip -4 rule; ip -6 rule; ip route show table all"), "proto 75")
}

func TestTheHostTurnsToItsOtherRouterDuringADetour(t *testing.T) {
	t.Parallel()
	for name, routes := range map[string]twoRouters{
		"IPv6 defaults": {
			spec:   routed6,
			script: "ip route add default via $g0 metric 10; ip route add default via $g1 metric 20",
		},
		"IPv6 multipath": {spec: routed6, script: "ip route add 2001:db8::/32 " + multipath},
		"IPv4 defaults": {
			spec:   routed4,
			script: "ip route add default via $g0; ip route append default via $g1",
		},
		"IPv4 multipath": {spec: routed4, script: useNeigh + "ip route add default " + multipath},
		"IPv4 next-hop objects": {
			spec: routed4,
			script: `ip nexthop add id 1 via $g0 dev eth0; ip nexthop add id 2 via $g1 dev eth1
				ip nexthop add id 3 group 1/2; ip route add 198.51.100.0/24 nhid 3`,
		},
		"IPv6 defaults that cover the peer": {
			spec: routed6,
			script: `ip route add default via $g0 metric 10; ip route add default via $g1 metric 20
				ip route delete fd00::/32`,
			setups: []hosts.Setup{hosts.BoundToDevice, hosts.Masquerade},
		},
		"IPv6 defaults behind a rule": {
			spec: routed6,
			script: `ip route add default via $g0 metric 10 table 100; ip route add default via $g1 metric 20 table 100
				ip -6 rule add to 2001:db8::/32 lookup 100`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			control := newControl(t, routes.spec)
			outside := control.addOutside(routes)
			control.awaitOutside("healthy", outside)
			control.must(control.a.Ports[0].Blackhole(lab.BothWays))
			control.awaitOutside("with a dead gateway", outside)

			s := newControl(t, routes.spec, append(routes.setups, hosts.Plain)...)
			outside = s.addOutside(routes)
			s.must(s.Protect(s.ctx))
			s.awaitProtectedHome()
			s.await("a flow by eth0's gateway", func() bool { return s.awaitOutside("healthy", outside) > 0 })
			connections := s.connectAll()
			s.must(s.a.Ports[0].Blackhole(lab.BothWays))
			s.awaitDetour()
			s.awaitOutside("with a dead gateway", outside)
			s.wantAlive("with a dead gateway", connections)

			s.a.Kill()
			s.must(s.a.StartDaemon())
			s.awaitDetour()
			s.awaitOutside("after a restart", outside)
			s.wantAlive("after a restart", connections)

			s.must(s.a.Ports[0].Blackhole(lab.Neither))
			s.await("no substitute", func() bool { return !s.hasSubstitute() })
			s.awaitProtectedHome()
			s.wantAlive("after the repair", connections)
		})
	}
}

func TestASubstituteRouteYieldsAndIsCleanedUp(t *testing.T) {
	onFabrics(t, []lab.Spec{routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		s := newControl(t, spec, hosts.Plain)
		outside := s.addOutside(twoRouters{script: useNeigh + "ip route add default metric 100 " + multipath})
		s.must(s.Protect(s.ctx))
		s.awaitProtectedHome()

		// The peer's fault leaves a's gateway alive.
		s.detour(silentFault)
		s.must(lab.Pause(s.ctx, 9*time.Second)) // more than it takes to find a gateway dead
		if s.hasSubstitute() {
			t.Fatal("a live gateway is avoided")
		}
		cableCut.begin(s)
		s.await("a substitute route", s.hasSubstitute)
		s.awaitOutside("after a cut", outside)

		family := map[bool]string{false: "-4", true: "-6"}[spec.IPv6]
		s.shell(s.a, "ip %s route add blackhole default metric 50", family)
		s.await("the substitute yield", func() bool { return !s.hasSubstitute() })
		s.wantDropped("under a later default route", outside[0])
		s.shell(s.a, "ip %s route delete blackhole default", family)
		s.awaitOutside("with that route deleted", outside)

		s.a.Kill()
		s.shell(s.a, "ip route add blackhole %s", outside[0].To.Addr())
		s.wantDropped("under a longer route, with no daemon", outside[0])
		s.probe("with no daemon", outside[1], smallDatagram)
		s.wantExit(s.a, 0, "", "cleanup", "--force", "--state-dir", s.a.StateDir())
		if s.hasSubstitute() {
			t.Fatal("the clean-up has left a substitute")
		}
	})
}

// With both routers on eth0, the link's home path works again by the second.
func TestALinkComesHomeByAnotherRouterOnItsPort(t *testing.T) {
	t.Parallel()
	s := newControl(t, routed6, hosts.Plain)
	port := s.a.Ports[0]
	first, second := port.Address.Prev(), port.Address.Next()
	_, err := s.Fabric.Shell(s.ctx, fmt.Sprintf(`ip link add second link %s type macvlan; ip link set second up
		ip address add %s/64 dev second nodad noprefixroute`, port.SwitchPort(), second))
	s.must(err)
	s.shell(s.a, "ip route add fd00::/32 via %s metric 2000", second)
	s.must(s.Protect(s.ctx))
	s.awaitProtectedHome()
	connections := s.connectAll()

	_, err = s.Fabric.Shell(s.ctx, fmt.Sprintf(
		`nft 'add table inet first; add chain inet first in { type filter hook prerouting priority 0; }
		add rule inet first in iifname %s drop'
		ip -6 route add %s dev second`, port.SwitchPort(), port.Address))
	s.must(err)
	s.awaitDetour()
	s.awaitProtectedHome()
	s.wantAlive("with "+first.String()+" dead", connections)
}

// Programs such as keepalived's checks and DHCP clients test a gateway with ARP of their own.
func TestADeadGatewayDoesNotAnswerArping(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, routed4)
	port := s.a.Ports[0]
	tap, err := s.OpenTap(s.a.Namespace, port.Device)
	s.must(err)
	mac := s.macOf(s.a.Namespace, port.Device)
	// The stack never sends a request from this address, so any answer to the address is an answer to this test.
	sender := port.Address.Next().AsSlice()
	header := []byte{0, 1, 8, 0, 6, 4, 0, 1}
	request := slices.Concat(header, mac, sender, make([]byte, 6), port.Address.Prev().AsSlice())
	ask := func() bool {
		s.must(tap.Send(hosts.Frame(mac, bytes.Repeat([]byte{0xff}, 6), unix.ETH_P_ARP, request)))
		s.must(lab.Pause(s.ctx, dropWindow))
		return slices.ContainsFunc(tap.Frames(), func(frame lab.Frame) bool {
			return bytes.HasSuffix(frame.Start, slices.Concat(mac, sender))
		})
	}
	s.await("the live gateway answer", ask)
	s.must(port.Blackhole(lab.BothWays))
	s.awaitDetour()
	tap.Frames()
	if ask() {
		t.Fatal("the dead gateway has answered")
	}
}

func TestALinkComesHomeByAGatewayWithANewMACAddress(t *testing.T) {
	onFabrics(t, []lab.Spec{routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		s := newProtectedSite(t, spec)
		home := s.a.Ports[0]
		s.must(home.Blackhole(lab.BothWays))
		s.awaitDetour()
		s.inFabric("ip link set %s address 02:00:00:00:00:09", home.SwitchPort())
		s.must(home.Blackhole(lab.Neither))
		s.awaitProtectedHome()
	})
}
