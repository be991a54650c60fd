package hosts

import (
	"fmt"
	"math/rand/v2"

	"github.com/nicd/nicd/internal/lab"
)

// Random composes set-ups for a lab with two rails, which depend only on the generator and the topology.
// They may well drop each other's flows, so a flow's Source, Device and Dropped mean nothing here.
func Random(random *rand.Rand, topology lab.Topology) []Setup {
	// At most one of each group is taken.
	groups := [][]Setup{
		{Metrics},
		{SourceRules},
		{BoundToDevice},
		{SecondAddresses},
		{Pods},
		{Containers},
		{Overlay, OverlayWithoutChecksums},
		{TunnelByRoute, TunnelByRule},
		{OfficeNetwork},
		{Masquerade},
		{Firewall, dropOnDevice(random.IntN(2), random.IntN(2))},
		{ReversePathFilter},
		{routeByOtherRail(random.IntN(2), random.IntN(2))},
		{markRule(random.IntN(2))},
		{LateSourceRule},
		{EgressFilter, FinalEgressFilter},
	}
	if topology < lab.Routed {
		groups = append(groups, []Setup{Macvlan})
	}
	setups := []Setup{Plain}
	for _, group := range groups {
		if random.IntN(3) == 0 {
			setups = append(setups, group[random.IntN(len(group))])
		}
	}
	for range 6 {
		setups = append(setups, randomSocket(random))
	}
	return append(setups, everyPairOfPorts)
}

// everyPairOfPorts has a flow wherever nicd's probes may go, so that hosts without nicd learn the same neighbours.
var everyPairOfPorts = Setup{Name: "every pair of ports", build: func(s *Site) {
	for _, from := range s.a.Ports {
		for _, to := range s.b.Ports {
			flow := betweenHomes(fmt.Sprintf("from %s to %s", from, to), s.a, s.b)
			flow.Client.Address = from.Address
			flow.Client.Device = from.Device
			s.addFlow(flow, to.Address, firstOpenPort)
		}
	}
}}

// ends returns the first or the second node, and then the other.
func (s *Site) ends(node int) (own, peer side) {
	if node == 0 {
		return s.a, s.b
	}
	return s.b, s.a
}

func nodeName(node int) string { return string(rune('a' + node)) }

// dropOnDevice has one node drop what comes for the services by one device.
func dropOnDevice(node, rail int) Setup {
	return Setup{Name: fmt.Sprintf("%s drops services on eth%d", nodeName(node), rail), build: func(s *Site) {
		own, _ := s.ends(node)
		s.run(own, `nft 'table inet bydevice { chain pre { type filter hook prerouting priority raw;
			iifname "eth%d" meta l4proto { tcp, udp } th dport %d-%d drop; }; }'`, rail, firstOpenPort, firstClosedPort)
	}}
}

// routeByOtherRail has one node reach the peer's port on a rail by way of the other rail. The way back is unchanged.
func routeByOtherRail(node, rail int) Setup {
	name := fmt.Sprintf("%s reaches its peer's eth%d by eth%d", nodeName(node), rail, 1-rail)
	return Setup{Name: name, build: func(s *Site) {
		own, peer := s.ends(node)
		s.run(own, "ip route add %s via %s dev eth%d metric 2000",
			peer.Ports[rail].Address, s.nextHop(own, peer, 1-rail), 1-rail)
	}}
}

// mark is the firewall mark that markRule looks for.
const mark = 7

// markRule sends all that has a mark by way of one rail, on both nodes.
func markRule(rail int) Setup {
	return Setup{Name: fmt.Sprintf("marked packets leave by eth%d", rail), build: func(s *Site) {
		s.onBoth(func(own, peer side) {
			s.run(own, "ip route add default via %s dev eth%d table 400; ip rule add priority 200 fwmark %d table 400",
				s.nextHop(own, peer, rail), rail, mark)
		})
		flow := betweenHomes("marked", s.a, s.b)
		flow.Client.Address = s.a.home()
		flow.Client.Mark = mark
		s.addFlow(flow, s.b.Ports[1-rail].Address, firstOpenPort)
	}}
}

// randomSocket adds a flow to either port of either node, whose sockets have random options.
func randomSocket(random *rand.Rand) Setup {
	node := random.IntN(2)
	toRail := oneOf(random, 0, 0, 1)
	const unbound = -1
	fromRail := oneOf(random, unbound, unbound, 0, 0, 1)
	client := Endpoint{
		Device: oneOf(random, "", "", "", "eth0", "eth1"),
		Mark:   oneOf(random, 0, 0, mark),
		TTL:    oneOf(random, 0, 0, 0, 1, 20, 128, 151, 200, 255),
	}
	serverDevice := oneOf(random, "", "", "", "eth0", "eth1")
	source := "any address"
	if fromRail != unbound {
		source = fmt.Sprintf("eth%d's address", fromRail)
	}
	name := fmt.Sprintf("from %s (%s, device %q, mark %d, TTL %d) to the peer's eth%d (device %q)",
		nodeName(node), source, client.Device, client.Mark, client.TTL, toRail, serverDevice)
	return Setup{Name: name, build: func(s *Site) {
		own, peer := s.ends(node)
		flow := Flow{Name: name, Client: client, Server: Endpoint{In: peer.Namespace, Device: serverDevice}}
		flow.Client.In = own.Namespace
		if fromRail != unbound {
			flow.Client.Address = own.Ports[fromRail].Address
		}
		s.addFlow(flow, peer.Ports[toRail].Address, firstOpenPort)
	}}
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
