package routes

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate"
)

const (
	// tableCount tables from network.table_base are nicd's. The last is for all traffic, and the 32 before it are each
	// for one port's source address. The first substituteTables are for substitute routes.
	tableCount       = 100
	substituteTables = 64
	// A link has two fallback routes, with this metric and the next, so that it outlives the first one's device.
	firstMetric = 1001
)

// A scope says which traffic the host routes by a link's home port, and so which fallback routes the link needs.
type scope uint8

const (
	// scopeUnknown is for a link whose home port has not been seen to work.
	scopeUnknown scope = iota
	// scopeNone is for a link whose far address the host routes elsewhere, such as into a tunnel.
	scopeNone
	// scopeSpecific means a route of the main table's, other than a default route. A fallback loses to that route,
	// so the fallback can stand all the time.
	scopeSpecific
	// scopeOther means any other route for all traffic. A fallback might win over it, and waits until it has gone.
	scopeOther
	// scopeSource means a route for the home's source address only.
	scopeSource
)

// A link holds the facts that decide one link's fallback routes.
type link struct {
	forwarding cluster.Forwarding
	scope      scope
	// metrics are the RTA_METRICS of the host's route.
	metrics string
	// byHome says that the host's own route for the link's addresses is by its home port.
	byHome bool
	// onFallback says that a fallback route applies to the link's addresses.
	onFallback bool
	// lostRoute is set from when the home port's routes go until the link is back at home.
	lostRoute bool
	// behind are the other destinations that the host reaches by way of the peer's port.
	behind []netip.Prefix
	// ports are the local ports of the link's two fallback routes, or bpf.NoPort.
	ports [2]int
	// lookedUp says that the other fields are up to date with the host's routes.
	lookedUp bool
}

// A plan is all that decides which routes and rules there should be. It does no I/O.
type plan struct {
	view      *cluster.View
	tableBase int
	// portNumbers stay the same when ports are added or removed.
	portNumbers []int

	ports []linkstate.Port
	links []link
	// owned says, by local port, that this host has had its address, and so may keep it alive.
	owned []bool
}

func (p *plan) sharedTable() int         { return p.tableBase + tableCount - 1 }
func (p *plan) sourceTable(port int) int { return p.sharedTable() - 1 - p.portNumbers[port] }

func (p *plan) homePort(id cluster.LinkID) int { return p.view.Paths[p.view.Home(id)].Local }

func (p *plan) tableOf(id cluster.LinkID) int {
	if p.links[id].scope == scopeSource {
		return p.sourceTable(p.homePort(id))
	}
	return p.sharedTable()
}

// gatewayBlocks hold the placeholder gateways. No host picks an IPv4 link-local address from the last 256 by itself.
var gatewayBlocks = map[int]netip.Prefix{
	unix.AF_INET:  netip.MustParsePrefix("169.254.255.128/27"),
	unix.AF_INET6: netip.MustParsePrefix("fe80::6e69:6364:0/123"),
}

// PlaceholderGateway is the next hop that stands for a home port, on any port. Its neighbour entry is permanent, so a
// packet that is routed to it always reaches the egress program.
func PlaceholderGateway(home netip.Addr, portNumber int) netip.Addr {
	bytes := gatewayBlocks[rtnl.Family(home)].Addr().AsSlice()
	bytes[len(bytes)-1] += byte(portNumber)
	return rtnl.Addr(bytes)
}

func (p *plan) gatewayOf(port int) netip.Addr {
	return PlaceholderGateway(p.view.Self.Ports[port].Address, p.portNumbers[port])
}

// addLinkRoutes adds a link's fallback routes to those of its peer's other links. The first to want a route has it.
func (p *plan) addLinkRoutes(routes map[routeKey]route, id cluster.LinkID) {
	l, home := &p.links[id], p.homePort(id)
	p.pickPorts(id)
	add := func(table int, destination netip.Prefix, metrics string) {
		for i, port := range l.ports {
			key := routeKey{table, destination, firstMetric + uint32(i)}
			if _, taken := routes[key]; taken || port == bpf.NoPort {
				continue
			}
			r := route{
				kind:    unix.RTN_UNICAST,
				ifindex: p.ports[port].Index,
				gateway: p.gatewayOf(home),
				metrics: metrics,
			}
			r.onLink = r.gateway.Is4()
			if p.owned[home] {
				r.source = p.view.Self.Ports[home].Address
			}
			routes[key] = r
		}
	}

	remote := p.view.Remote(p.view.Home(id))
	needed := l.lostRoute && !l.byHome && l.scope > scopeNone
	if needed || l.scope == scopeSpecific || l.scope == scopeSource {
		add(p.tableOf(id), hostPrefix(remote.Address), l.metrics)
	}
	if needed {
		for _, prefix := range remote.Prefixes {
			add(p.tableOf(id), prefix, l.metrics)
		}
	}
	for _, prefix := range l.behind {
		add(p.sharedTable(), prefix, "")
	}
}

// pickPorts gives a link's fallback routes the ports of its active path and its standby. A route that is in use keeps
// its port, since the egress program takes the packets from any, and the kernel may drop one whose route is replaced.
func (p *plan) pickPorts(id cluster.LinkID) {
	l, home := &p.links[id], p.ports[p.homePort(id)]
	var candidates []int
	for _, path := range []cluster.PathID{l.forwarding.Active, l.forwarding.Standby} {
		if path == cluster.NoPath {
			continue
		}
		if port := p.view.Paths[path].Local; p.ports[port].Receives() && p.ports[port].Index != home.Index {
			candidates = append(candidates, port)
		}
	}
	for i, port := range l.ports {
		if port == bpf.NoPort || slices.Contains(candidates, port) {
			continue
		}
		if !l.lostRoute || l.forwarding == cluster.Unsteered || p.ports[port].State != linkstate.PortUp {
			l.ports[i] = bpf.NoPort
		}
	}
	for _, port := range candidates {
		if free := slices.Index(l.ports[:], bpf.NoPort); free >= 0 && !slices.Contains(l.ports[:], port) {
			l.ports[free] = port
		}
	}
}

// addPortRoutes adds the routes that do not depend on any link.
func (p *plan) addPortRoutes(routes map[routeKey]route) {
	for i, port := range p.view.Self.Ports {
		// The daemon sends its proofs to a placeholder gateway.
		if p.ports[i].Receives() {
			key := routeKey{
				p.sharedTable(),
				gatewayBlocks[rtnl.Family(port.Address)],
				firstMetric + uint32(p.portNumbers[i]),
			}
			routes[key] = route{kind: unix.RTN_UNICAST, ifindex: p.ports[i].Index}
		}
		// IPv6 drops the address of a device that goes down, and a moment passes before it is on lo.
		if port.Address.Is6() && p.owned[i] {
			key := routeKey{p.sharedTable(), hostPrefix(port.Address), firstMetric}
			routes[key] = route{kind: unix.RTN_LOCAL, ifindex: rtnl.Loopback}
		}
	}
}

// rules returns the rules of one IP version, which come after all of the host's and just before the main table's.
func (p *plan) rules(family, mainPriority int) []rule {
	needsSourceTable, anyLost := make([]bool, len(p.ports)), false
	for id := range p.links {
		if l, home := &p.links[id], p.homePort(cluster.LinkID(id)); l.forwarding != cluster.Unsteered {
			needsSourceTable[home] = needsSourceTable[home] || l.scope == scopeSource
			anyLost = anyLost || l.lostRoute && !l.byHome
		}
	}
	var skips, lookups []rule
	for i, port := range p.view.Self.Ports {
		if rtnl.Family(port.Address) != family {
			continue
		}
		// A look-up that is bound to another port misses the host's route, and must not find the fallback instead.
		// While a fallback is in use it must, or a firewall's reverse-path check would drop the link's packets.
		if device := p.ports[i].Device; device != "" && !anyLost {
			skips = append(skips, rule{device: device, target: mainPriority})
		}
		if needsSourceTable[i] {
			lookups = append(lookups, rule{from: hostPrefix(port.Address), table: p.sourceTable(i)})
		}
	}
	hasFamily := func(port cluster.Port) bool { return rtnl.Family(port.Address) == family }
	if mainPriority <= 1 || !slices.ContainsFunc(p.view.Self.Ports, hasFamily) {
		return nil
	}
	rules := slices.Concat(
		[]rule{
			{table: unix.RT_TABLE_MAIN, minLength: 1},
			{to: gatewayBlocks[family], mark: OwnMark, table: p.sharedTable()},
			{mark: OwnMark, target: mainPriority},
		},
		skips, lookups, []rule{{table: p.sharedTable()}},
	)
	for i := range rules {
		rules[i].family = family
		rules[i].priority = mainPriority - 1
	}
	return rules
}

// keptAddresses returns the ports' addresses that belong on lo.
func (p *plan) keptAddresses() (addresses []netip.Addr) {
	for i, port := range p.ports {
		switch {
		case port.Subnet.IsValid():
			p.owned[i] = true
		case port.State == linkstate.PortReleased:
			p.owned[i] = false
		case p.owned[i]:
			addresses = append(addresses, p.view.Self.Ports[i].Address)
		}
	}
	return addresses
}
