package steering

import (
	"cmp"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// A plan is all that decides which routes there should be. It does no I/O.
type plan struct {
	view   *cluster.View
	layout layout
	tuning tuning

	ports   []linkstate.Port
	courses []cluster.Forwarding
	// mtus holds, by path, the largest packet that it takes, or zero.
	mtus []int
	// shadows are by path. Where there is none now, only the metrics of the last one remain.
	shadows []shadow
	// sources holds, by destination, the address that the kernel would choose.
	sources map[netip.Addr]netip.Addr
	// owned says, by local port, that this host has had its address, and so may keep it alive.
	owned []bool

	merged map[mergeKey]metrics
}

type mergeKey struct {
	home metrics
	mtu  int
}

// The routes fall into parts that do not depend on each other: one for each peer, and a last one for the rest.
func (p *plan) lastPart() int { return len(p.view.Peers) }

func (p *plan) partOf(key routeKey) int {
	if peer, known := p.view.FindPeer(key.destination); known {
		return peer
	}
	return p.lastPart()
}

func (p *plan) addPeerRoutes(routes map[routeKey]route, peer int) {
	for link := range p.view.PathsOf(peer) {
		course := p.courses[link]
		steered := p.addRoute(routes, link, course.Active, metricVia)
		switch {
		case course.Active == cluster.NoPath:
			p.addRoute(routes, link, course.Standby, metricLastResort)
		case steered || p.ports[p.view.Paths[course.Active].Local].State != linkstate.PortUp:
			// Otherwise it would be the link's only route here, and take the traffic off a healthy path.
			p.addRoute(routes, link, course.Standby, metricStandby)
		}
	}
}

// IPv6 drops an address when its device goes down. A local route takes its packets in during the moment before there is an anchor.
func (p *plan) addLocalRoutes(routes map[routeKey]route) {
	for i, port := range p.view.Self.Ports {
		if port.Address.Is6() && p.owned[i] {
			routes[routeKey{p.layout.base + tableLocal, port.Address, metricVia}] = route{kind: unix.RTN_LOCAL, ifindex: rtnl.Loopback}
		}
	}
}

func (p *plan) addRoute(routes map[routeKey]route, link, path cluster.PathID, metric uint32) bool {
	r, ok := p.route(link, path)
	if !ok {
		return false
	}
	home := p.view.Paths[link].Local
	key := routeKey{p.layout.homes[home], p.view.Remote(link).Address, metric}
	if routes[key] = r; r.onLink && r.gateway != p.view.Remote(path).Address {
		routes[noteKey(key, p.view.Remote(path).Address)] = note(key.destination)
	}

	// A socket with no address of its own gets the link that the kernel would choose, or else the first.
	key.table, r.source = p.layout.base+tableUnbound, p.view.Local(link).Address
	if _, taken := routes[key]; (!taken || r.source == p.sources[key.destination]) && p.owned[home] {
		routes[key] = r
	}
	return true
}

func (p *plan) routed(path cluster.PathID) bool {
	return p.ports[p.view.Paths[path].Local].Routes(p.view.Remote(path).Address)
}

func (p *plan) nextHop(path cluster.PathID) netip.Addr {
	if p.routed(path) {
		return cmp.Or(p.shadows[path].gateway, p.view.Remote(path).Address)
	}
	return p.view.Remote(path).Address
}

// route returns the route that puts a link on a path, if the kernel can hold one.
func (p *plan) route(link, path cluster.PathID) (route, bool) {
	if path == cluster.NoPath {
		return route{}, false
	}
	port := p.ports[p.view.Paths[path].Local]
	if port.Index == 0 || port.State == linkstate.PortAdminDown {
		return route{}, false
	}
	home := p.shadows[link]
	r := route{kind: unix.RTN_UNICAST, ifindex: port.Index}
	if path == link {
		// Where nicd cannot copy the kernel's own route, it leaves that route in charge.
		r.gateway, r.metrics = home.gateway, p.metrics(home.metrics, 0)
		return r, home.plain && home.ifindex == port.Index
	}
	r.gateway, r.onLink, r.metrics = p.nextHop(path), true, p.metrics(home.metrics, p.room(path))
	return r, true
}

// room is the largest packet of another link that a path takes, or zero if that is what its device takes.
func (p *plan) room(path cluster.PathID) int {
	port := p.ports[p.view.Paths[path].Local]
	mtu := cmp.Or(p.mtus[path], p.shadows[path].metrics.mtu(), port.MTU)
	if p.routed(path) {
		return mtu - cluster.EncapSize(p.view.Remote(path).Address)
	}
	if mtu == port.MTU {
		return 0
	}
	return mtu
}

func (p *plan) metrics(home metrics, mtu int) metrics {
	key := mergeKey{home, mtu}
	if _, ok := p.merged[key]; !ok {
		p.merged[key] = p.tuning.merge(home, mtu)
	}
	return p.merged[key]
}

func (p *plan) isUp(ifindex int) bool {
	return slices.ContainsFunc(p.ports, func(port linkstate.Port) bool { return port.Index == ifindex && port.State == linkstate.PortUp })
}
