package hosts

import (
	"fmt"
	"net/netip"
)

// Overlay is flannel's VXLAN between the homes, with a pod on each node.
var Overlay = overlay("VXLAN", "udpcsum")

// OverlayWithoutChecksums is Overlay with zero in the outer UDP checksum.
var OverlayWithoutChecksums = overlay("VXLAN without checksums", "noudpcsum udp6zerocsumtx udp6zerocsumrx")

func overlay(name, options string) Setup {
	return Setup{Name: name, build: func(s *Site) {
		s.onBoth(func(own, peer side) {
			s.addTunnel(own, "flannel", fmt.Sprintf("id 1 dstport 4789 dev eth0 local %s remote %s %s",
				own.home(), peer.home(), options), s.address(overlayNetwork, 0, own.number))
			s.run(own, "ip route add %s via %s",
				s.address(overlayNetwork, peer.number, 0), s.address(overlayNetwork, 0, peer.number).Addr())
		})
		flow, server := s.addPods("between pods on an overlay", overlayNetwork, "ovl", tunnelMTU)
		s.addFlow(flow, server, firstOpenPort)
	}}
}

// LoopbackOverlay is VXLAN between addresses on lo that lie behind the homes, as in EVPN. Its packets fill the MTU.
var LoopbackOverlay = Setup{Name: "VXLAN between loopbacks", build: func(s *Site) {
	s.routeBehindHomes(loopbackNetwork)
	endpoint := func(of side) netip.Addr { return s.address(loopbackNetwork, of.number, 1).Addr() }
	s.onBoth(func(own, peer side) {
		s.run(own, "ip address add %s dev lo", endpoint(own))
		options := fmt.Sprintf("id 4 dstport 4792 local %s remote %s udpcsum", endpoint(own), endpoint(peer))
		s.addTunnel(own, "evpn", options, s.address(innerNetwork, 0, own.number))
		if !s.lab.IPv6 { // so that the tunnel sends nothing by itself
			s.sysctl(own.Node, "ipv6/conf/evpn/disable_ipv6", "1")
		}
		s.run(own, `ip link set evpn mtu %s; ip neighbour add %s lladdr %s dev evpn nud permanent`,
			s.byVersion("1450", "1430"), s.address(innerNetwork, 0, peer.number).Addr(), tunnelMAC(peer))
	})
	flow := betweenHomes("in a tunnel between loopbacks", s.a, s.b)
	flow.Source = s.address(innerNetwork, 0, s.a.number).Addr()
	flow.Device = "evpn"
	s.addFlow(flow, s.address(innerNetwork, 0, s.b.number).Addr(), firstOpenPort)
}}

// tunnelMTU leaves room for VXLAN over IPv6.
const tunnelMTU = 1430

func (s *Site) addTunnel(own side, device, options string, address netip.Prefix) {
	s.run(own, "ip link add %s address %s mtu %d type vxlan %s", device, tunnelMAC(own), tunnelMTU, options)
	s.addAddress(own.Node, device, address)
}

func tunnelMAC(of side) string { return fmt.Sprintf("02:00:00:00:00:%02d", of.number) }

// TunnelByRoute sends all that is for the peer's home into a tunnel between the homes, by a host route.
// A rule keeps the tunnel's own packets off that route.
var TunnelByRoute = Setup{Name: "tunnel by a host route", build: func(s *Site) {
	s.onBoth(func(own, peer side) {
		s.addHomeTunnel(own, peer, "main")
		s.run(own, "ip route add %s table 51821; ip rule add priority 98 ipproto udp dport 4790 table 51821",
			s.routeOnRail(own, peer, 0))
	})
	s.addTunnelFlows()
}}

// TunnelByRule routes as wg-quick does: a rule takes all but the tunnel's own packets, which have a mark.
var TunnelByRule = Setup{Name: "tunnel by a rule", build: func(s *Site) {
	s.onBoth(func(own, peer side) {
		s.addHomeTunnel(own, peer, "51820")
		s.run(own, `ip rule add priority 99 not fwmark 51820 table 51820
			nft 'table inet tunnel { chain out { type filter hook postrouting priority 0;
			oifname "tun0" meta mark set 51820; }; }'`)
	})
	s.addTunnelFlows()
}}

func (s *Site) addHomeTunnel(own, peer side, table string) {
	s.addTunnel(own, "tun0", fmt.Sprintf("id 2 dstport 4790 local %s remote %s", own.home(), peer.home()),
		s.address(tunnelNetwork, 0, own.number))
	// The neighbour is fixed because ARP would bypass the mark, and loop.
	s.run(own, `ip neighbour add %s lladdr %s dev tun0 nud permanent
		ip route add %s via %[1]s dev tun0 src %[4]s table %[5]s`,
		s.address(tunnelNetwork, 0, peer.number).Addr(), tunnelMAC(peer), peer.home(), own.home(), table)
}

func (s *Site) addTunnelFlows() {
	flow := betweenHomes("through the tunnel", s.a, s.b)
	flow.Device = "tun0"
	s.addFlow(flow, s.b.home(), firstOpenPort)
	flow = betweenHomes("through the tunnel, bound to an address", s.b, s.a)
	flow.Client.Address = s.b.home()
	flow.Device = "tun0"
	s.addFlow(flow, s.a.home(), firstOpenPort)
}

// OfficeNetwork joins the nodes by a third device that nicd does not know, with a tunnel named vpn across it.
// Nothing is routed into the tunnel yet. Each node's default route is by that device, to a gateway that never answers.
var OfficeNetwork = Setup{Name: "default route by a third device", build: func(s *Site) {
	address := func(host int) netip.Prefix {
		return netip.MustParsePrefix(fmt.Sprintf(s.byVersion("192.0.2.%d/24", "2001:db8::%d/64"), host))
	}
	s.run(s.a, "ip link add office type veth peer name office netns %s", s.b.Path())
	s.onBoth(func(own, _ side) { s.addAddress(own.Node, "office", address(own.number)) })
	s.onBoth(func(own, peer side) {
		s.run(own, "ip route add default via %s", address(9).Addr())
		s.addTunnel(own, "vpn", fmt.Sprintf("id 3 dstport 4791 dev office remote %s", address(peer.number).Addr()),
			netip.PrefixFrom(VPNAddress(own.number-1, s.lab.IPv6), address(0).Bits()))
	})
}}

// VPNAddress is the address of the first or the second node, 0 or 1, in OfficeNetwork's tunnel.
func VPNAddress(node int, ipv6 bool) netip.Addr {
	if ipv6 {
		return netip.MustParseAddr(fmt.Sprintf("2001:db8:1::%d", node+1))
	}
	return netip.MustParseAddr(fmt.Sprintf("198.51.100.%d", node+1))
}
