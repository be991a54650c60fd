package hosts

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/nicd/nicd/internal/lab"
)

// Plain changes nothing, and has a flow each way between the homes.
var Plain = Setup{Name: "plain", build: func(s *Site) {
	s.addFlow(betweenHomes("unbound", s.a, s.b), s.b.home(), firstOpenPort)
	flow := betweenHomes("bound to an address", s.b, s.a)
	flow.Client.Address = s.b.home()
	s.addFlow(flow, s.a.home(), firstOpenPort)
}}

// BoundToDevice has sockets that are bound to eth0, as iperf3's --bind-dev makes them.
var BoundToDevice = Setup{Name: "bound to a device", build: func(s *Site) {
	flow := betweenHomes("server bound to eth0", s.a, s.b)
	flow.Server.Device = "eth0"
	s.addFlow(flow, s.b.home(), firstOpenPort)
	flow.Name = "both ends bound to eth0"
	flow.Client.Device = "eth0"
	s.addFlow(flow, s.b.home(), firstOpenPort)
}}

// Masquerade gives all that leaves a host the address of the device that it leaves by.
var Masquerade = Setup{Name: "masquerade", build: func(s *Site) {
	s.onBoth(func(own, _ side) {
		s.run(own, `nft 'table inet masq { chain out {
			type nat hook postrouting priority srcnat; oifname != "lo" masquerade; }; }'`)
	})
	s.addFlow(betweenHomes("masqueraded", s.a, s.b), s.b.home(), firstOpenPort)
}}

// Firewall drops by default. It opens nicd's port on every device, and the services on eth0 alone.
var Firewall = Setup{Name: "firewall by device", build: func(s *Site) {
	s.onBoth(func(own, _ side) {
		s.run(own, `nft 'table inet zones { chain in { type filter hook input priority 0; policy drop;
			ct state established,related accept; iifname "lo" accept;
			icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept;
			udp dport 7471 accept; tcp dport 7471 accept;
			iifname "eth0" meta l4proto { tcp, udp } th dport < %d accept; }; }'`, firstClosedPort)
	})
	s.addFlow(betweenHomes("open on eth0", s.a, s.b), s.b.home(), firstOpenPort)
	flow := betweenHomes("closed on eth0", s.a, s.b)
	flow.Dropped = true
	s.addFlow(flow, s.b.home(), firstClosedPort)
	flow.Name = "closed on eth1"
	flow.Client.Device = "eth1"
	s.addFlow(flow, s.b.Ports[1].Address, firstOpenPort)
}}

// ReversePathFilter is strict rp_filter, and for IPv6 the rule that firewalld has by default.
var ReversePathFilter = Setup{Name: "reverse-path filter", build: func(s *Site) {
	s.onBoth(func(own, _ side) {
		s.run(own, `for device in all eth0 eth1; do sysctl -qw net.ipv4.conf.$device.rp_filter=1; done
			nft 'table ip6 rpfilter { chain pre { type filter hook prerouting priority 10;
			icmpv6 type { nd-router-advert, nd-neighbor-solicit } accept;
			fib saddr . mark . iif oif missing drop; }; }'`)
	})
	s.addFlow(betweenHomes("from the right device", s.a, s.b), s.b.home(), firstOpenPort)
	forged := s.address(forgedNetwork, 0, 1)
	s.run(s.a, "ip address add %s dev lo", forged.Addr())
	flow := betweenHomes("from an address with no way back", s.a, s.b)
	flow.Client.Address = forged.Addr()
	flow.Dropped = true
	s.addFlow(flow, s.b.home(), firstOpenPort)
}}

// LateSourceRule routes what comes from the home address by a table of its own. The rule has no priority,
// so the kernel puts it before every other.
var LateSourceRule = Setup{Name: "later source rule", AfterStart: true, build: func(s *Site) {
	s.onBoth(func(own, peer side) {
		s.run(own, "ip route add %s table 200; ip rule add from %s table 200", s.routeOnRail(own, peer, 0), own.home())
	})
	flow := betweenHomes("by a source rule", s.a, s.b)
	flow.Client.Address = s.a.home()
	s.addFlow(flow, s.b.home(), firstOpenPort)
}}

// SourceRules gives each port a table for what comes from its address, as hosts on a flat fabric usually have.
var SourceRules = Setup{Name: "source rules", build: func(s *Site) {
	s.onBoth(func(own, peer side) {
		for rail, port := range own.Ports[:s.lab.Rails] {
			s.run(own, "ip route add %s table %d; ip rule add priority %[2]d from %[3]s table %[2]d",
				s.routeOnRail(own, peer, rail), 300+rail, port.Address)
		}
	})
}}

// routeOnRail returns the arguments of "ip route" for the route by which a node reaches its peer's port on a rail.
func (s *Site) routeOnRail(own, peer side, rail int) string {
	route := fmt.Sprintf("%s dev eth%d", peer.Ports[rail].Prefix().Masked(), rail)
	if s.lab.Topology >= lab.Routed {
		route += " via " + s.nextHop(own, peer, rail).String()
	}
	return route
}

// Metrics gives the ports' subnet routes different metrics, as NetworkManager does.
var Metrics = Setup{Name: "metrics", build: func(s *Site) {
	s.onBoth(func(own, _ side) {
		for rail, port := range own.Ports[:s.lab.Rails] {
			s.run(own, "ip address change %s dev %s metric %d %s",
				port.Prefix(), port.Device, 100+rail, s.byVersion("", "nodad"))
		}
	})
	s.addFlow(betweenHomes("by the lowest metric", s.a, s.b), s.b.home(), firstOpenPort)
}}

// SecondAddresses gives each eth0 another address in its subnet.
var SecondAddresses = Setup{Name: "second addresses", build: func(s *Site) {
	second := func(of side) netip.Addr {
		address := of.home().AsSlice()
		address[len(address)-1] += 100
		parsed, _ := netip.AddrFromSlice(address)
		return parsed
	}
	s.onBoth(func(own, _ side) {
		// An IPv6 address that is deprecated is not chosen as a source, like a secondary one in IPv4.
		s.run(own, "ip address add %s/%d dev eth0 %s",
			second(own), own.Ports[0].Prefix().Bits(), s.byVersion("", "nodad preferred_lft 0"))
		s.listPrefix(own, netip.PrefixFrom(second(own), second(own).BitLen()))
	})
	flow := betweenHomes("between second addresses", s.a, s.b)
	flow.Client.Address = second(s.a)
	flow.Source = second(s.a)
	s.addFlow(flow, second(s.b), firstOpenPort)
	s.addFlow(betweenHomes("from a home to a second address", s.b, s.a), second(s.a), firstOpenPort)
}}

// listPrefix tells nicd of a prefix behind a node's eth0, on the fabrics where the next hop does not name the peer.
func (s *Site) listPrefix(own side, prefix netip.Prefix) {
	if s.lab.Topology < lab.Routed {
		return
	}
	port := own.Ports[0]
	s.prefixes[port] = append(s.prefixes[port], strconv.Quote(prefix.String()))
	port.Keys = fmt.Sprintf("prefixes = [%s]", strings.Join(s.prefixes[port], ", "))
}
