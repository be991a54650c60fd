package routes

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// A query asks which route a packet would take. Only its destination is required.
type query struct {
	source, destination netip.Addr
	ifindex             int
	mark                uint32
}

// lookUp returns the zero route if there is none.
func (s socket) lookUp(q query) listedRoute {
	r := s.get(q, unix.RTM_F_FIB_MATCH)
	// A route with a next-hop object may name no device.
	if r.kind == unix.RTN_UNICAST && r.ifindex == 0 && r.nextHops == nil {
		chosen := s.get(q, 0)
		r.ifindex = chosen.ifindex
		r.gateway = chosen.gateway
		r.nextHops = chosen.nextHops
	}
	return r
}

func (s socket) get(q query, flags uint32) listedRoute {
	header := headerFor(hostPrefix(q.destination))
	header.Flags = flags | unix.RTM_F_LOOKUP_TABLE
	if q.destination.Is6() {
		header.Flags = flags
	}
	parts := []nl.NetlinkRequestData{
		header,
		addressAttr(unix.RTA_DST, q.destination),
		numberAttr(unix.RTA_OIF, q.ifindex),
		numberAttr(unix.RTA_MARK, q.mark),
	}
	if q.source.IsValid() {
		header.Src_len = header.Dst_len
		parts = append(parts, addressAttr(unix.RTA_SRC, q.source))
	}
	answer, err := s.execute(unix.RTM_GETROUTE, 0, parts...)
	if err != nil {
		return listedRoute{}
	}
	r, _ := parseRoute(answer) // the zero route, if the kernel's answer does not parse
	return r
}

// lookUpGateways finds how the probes of a routed path leave. It keeps the last answer for a port that is down.
func (w *Writer) lookUpGateways(path cluster.PathID) {
	port, remote := w.ports[w.view.Paths[path].Local], w.view.Remote(path).Address
	if port.State != linkstate.PortUp || !port.Routes(remote) {
		return
	}
	q := query{source: w.view.Local(path).Address, destination: remote, ifindex: port.Index, mark: OwnMark}
	gateways := w.socket.lookUp(q).gatewaysBy(port.Index)
	if gateways == nil && remote.Is6() { // given a source, IPv6 takes the device as a mere hint
		q.source = netip.Addr{}
		gateways = w.socket.lookUp(q).gatewaysBy(port.Index)
	}
	for i, gateway := range gateways {
		if !gateway.IsValid() {
			gateways[i] = remote
		}
	}
	before, known := w.gateways[path]
	if known && slices.Equal(before, gateways) {
		return
	}
	w.gateways[path] = gateways
	w.gatewaysChanged = true
	w.options.Routed(path, gateways != nil)
}

// lookUpLink finds how the host routes a link's own addresses, and tells the programs if that is not by its home.
func (w *Writer) lookUpLink(id cluster.LinkID) {
	path := w.view.Home(id)
	bound := query{source: w.view.Local(path).Address, destination: w.view.Remote(path).Address}
	inUse := w.socket.lookUp(bound)
	// A substitute applies only to a link that it keeps at home, and what the host's own route said still holds.
	if inUse.protocol == substituteProtocol {
		w.options.Datapath.SetStackRoute(id, bpf.StackRoute{Port: bpf.NoPort})
		return
	}
	if l := &w.links[id]; l.forwarding != cluster.Unsteered {
		l.onFallback = inUse.protocol == protocol
		hosts := w.withoutFallbacks(bound, inUse)
		w.noteHostRoute(id, hosts)
		w.updateScope(id, hosts)
		w.updateBehind(id)
	}
	w.options.Datapath.SetStackRoute(id, w.stackRoute(id, inUse))
}

// withoutFallbacks returns the host's own route for a query, given the route that is in use.
func (w *Writer) withoutFallbacks(q query, inUse listedRoute) listedRoute {
	if inUse.protocol != protocol {
		return inUse
	}
	q.mark = OwnMark
	return w.socket.lookUp(q)
}

// noteHostRoute takes the host's own route for a link's addresses.
func (w *Writer) noteHostRoute(id cluster.LinkID, r listedRoute) {
	l, home := &w.links[id], w.ports[w.homePort(id)]
	wasByHome := l.byHome
	l.byHome = r.leavesBy(home.Index) && home.Receives()
	if l.byHome {
		l.metrics = r.metrics
	}
	switch {
	case home.State == linkstate.PortUp:
		l.lostRoute = l.lostRoute && l.forwarding.Active != w.view.Home(id)
	case !home.Receives():
		l.lostRoute = true
	case !l.byHome && (wasByHome || l.onFallback): // the host ignores routes that have no carrier
		l.lostRoute = true
	}
}

// updateScope keeps a link's last scope while its home port has lost its routes.
func (w *Writer) updateScope(id cluster.LinkID, bound listedRoute) {
	l, home := &w.links[id], w.ports[w.homePort(id)]
	q := query{destination: w.view.Remote(w.view.Home(id)).Address}
	unbound := w.withoutFallbacks(q, w.socket.lookUp(q))
	found := scopeOf(bound, unbound, home)
	if found == scopeNone && w.isInMainTable(q.destination, home) {
		found = scopeSpecific
	}
	switch {
	case found != scopeNone:
		l.scope = found
	case l.scope == scopeUnknown && l.lostRoute:
		// The host would have used the port for its own subnet, and for an address that has no other route.
		if unbound.kind != unix.RTN_UNICAST || home.Subnet.Contains(q.destination) {
			l.scope = scopeOther
		}
	case l.scope != scopeNone && w.mayForget(id):
		l.scope = scopeNone
	}
}

// isInMainTable reports whether the main table has a route to an address by a port, other than a default route. A rule
// may hide that route from most traffic, as one for a tunnel does from all but the tunnel's own packets.
func (w *Writer) isInMainTable(address netip.Addr, port linkstate.Port) bool {
	r := w.socket.lookUp(query{destination: address, ifindex: port.Index, mark: OwnMark})
	return scopeOf(listedRoute{}, r, port) == scopeSpecific
}

func scopeOf(bound, unbound listedRoute, home linkstate.Port) scope {
	byHome := func(r listedRoute) bool { return r.leavesBy(home.Index) && home.Receives() }
	isMain := func(r listedRoute) bool { return r.table == unix.RT_TABLE_MAIN }
	switch {
	case byHome(unbound) && isMain(unbound) && unbound.destination.IsValid():
		return scopeSpecific
	case byHome(unbound):
		return scopeOther
	case byHome(bound) && !isMain(bound):
		return scopeSource
	default:
		return scopeNone
	}
}

// stackRoute describes the route of a link's own addresses. Packets that the host itself sends to a third party on a
// switched fabric are not the link's, even while its home is down.
func (w *Writer) stackRoute(id cluster.LinkID, r listedRoute) bpf.StackRoute {
	path := w.view.Home(id)
	port := slices.IndexFunc(w.ports, func(port linkstate.Port) bool { return r.leavesBy(port.Index) })
	if port < 0 || r.leavesBy(w.ports[w.homePort(id)].Index) {
		return bpf.StackRoute{Port: bpf.NoPort}
	}
	peer, isPeer := w.view.FindPeer(r.gateway)
	toThirdParty := r.gateway.IsValid() && (!isPeer || peer != w.view.Paths[path].Peer) &&
		!w.options.Datapath.Routed(path)
	remote := w.view.Remote(path).Address
	route := bpf.StackRoute{
		Port:     w.portOn(w.ports[port].Index, remote.Is4()),
		Rerouted: r.protocol == protocol || w.links[id].lostRoute && !toThirdParty,
	}
	route.Rerouted = route.Rerouted && w.links[id].forwarding != cluster.Unsteered
	route.UntilUp = r.protocol == protocol && regainsRoute(w.ports[w.homePort(id)], remote)
	isFlat := route.Port != bpf.NoPort && w.ports[route.Port].Subnet.Contains(remote) && !r.gateway.IsValid()
	if !route.Rerouted && (!isFlat || remote.Is6()) { // only IPv4 has a reverse-path filter in the stack
		route.Port = bpf.NoPort
	}
	return route
}

// regainsRoute reports whether a port has a route to an address the moment that it is set up. A device that is set
// down keeps its IPv4 address, and the kernel gives it the subnet's route again.
func regainsRoute(port linkstate.Port, address netip.Addr) bool {
	return port.State == linkstate.PortAdminDown && address.Is4() && port.Subnet.Contains(address)
}

// mayForget reports whether a route that has gone from a link's home port was removed on purpose. The kernel is asked
// afresh, since it removes a port's routes before the news of that port arrives.
func (w *Writer) mayForget(id cluster.LinkID) bool {
	if w.links[id].lostRoute {
		return false
	}
	port := w.homePort(id)
	isUp, asked := w.confirmedUp[port]
	if !asked {
		isUp = isUpWith(w.ports[port].Index, w.view.Self.Ports[port].Address)
		w.confirmedUp[port] = isUp
	}
	return isUp
}

func isUpWith(ifindex int, address netip.Addr) bool {
	devices, devicesErr := rtnl.Devices()
	addresses, addressesErr := rtnl.Addresses()
	hasAddress := slices.ContainsFunc(addresses, func(a rtnl.Address) bool {
		return a.Index == ifindex && a.Prefix.Addr() == address && !a.Tentative
	})
	return devicesErr == nil && addressesErr == nil && hasAddress && devices[ifindex].Flags&unix.IFF_LOWER_UP != 0
}
