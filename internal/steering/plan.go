package steering

import (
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
	courses []cluster.Course
	// shadows holds, by path, the route that the kernel would use without nicd.
	// Where there is none now, only the metrics of the last one remain.
	shadows map[int]route
	// owned says, by local port, that this host has had its address, and so may keep it alive.
	owned []bool

	merged map[[2]metrics]metrics
}

func (p *plan) routes() map[routeKey]route {
	routes := map[routeKey]route{}
	for link, course := range p.courses {
		steered := p.addRoute(routes, link, course.Via, metricVia)
		switch {
		case course.Via == cluster.None:
			p.addRoute(routes, link, course.Standby, metricLastResort)
		case steered || p.ports[p.view.Pairs[course.Via].Local].State != linkstate.PortUp:
			// Otherwise it would be the link's only route here, and take the traffic off a healthy path.
			p.addRoute(routes, link, course.Standby, metricStandby)
		}
	}
	// IPv6 drops an address when its device goes down. This route takes
	// its packets in during the moment before there is an anchor.
	for i, port := range p.view.Self.Ports {
		if port.Address.Is6() && p.owned[i] {
			routes[routeKey{p.layout.base + tableLocal, port.Address, metricVia}] = route{kind: unix.RTN_LOCAL, ifindex: rtnl.Loopback}
		}
	}
	return routes
}

func (p *plan) addRoute(routes map[routeKey]route, link, path int, metric uint32) bool {
	r, ok := p.route(link, path)
	if !ok {
		return false
	}
	home := p.view.Pairs[link].Local
	key := routeKey{p.layout.homes[home], p.view.Remote(link).Address, metric}
	routes[key] = r

	// A socket with no address of its own gets the first link to its destination.
	key.table, r.source = p.layout.base+tableUnbound, p.view.Local(link).Address
	if _, taken := routes[key]; !taken && p.owned[home] {
		routes[key] = r
	}
	return true
}

// route returns the route that puts a link on a path, if the kernel can hold one.
func (p *plan) route(link, path int) (route, bool) {
	if path == cluster.None {
		return route{}, false
	}
	port := p.ports[p.view.Pairs[path].Local]
	if port.Index == 0 || port.State == linkstate.PortAdminDown {
		return route{}, false
	}
	home := p.shadows[link]
	r := route{kind: unix.RTN_UNICAST, ifindex: port.Index, metrics: p.metrics(home.metrics, p.shadows[path].metrics)}
	if path == link {
		// Where nicd cannot copy the kernel's own route, it leaves that route in charge.
		r.gateway = home.gateway
		return r, home.ifindex == port.Index
	}
	r.gateway, r.onLink = p.view.Remote(path).Address, true
	return r, true
}

func (p *plan) metrics(home, path metrics) metrics {
	key := [2]metrics{home, path}
	if _, ok := p.merged[key]; !ok {
		p.merged[key] = p.tuning.merge(home, path)
	}
	return p.merged[key]
}

func (p *plan) isUp(ifindex int) bool {
	return slices.ContainsFunc(p.ports, func(port linkstate.Port) bool { return port.Index == ifindex && port.State == linkstate.PortUp })
}

// adopt reads the links' paths from the routes that an earlier daemon left.
func (p *plan) adopt(found installed) map[int]int {
	adopted, tables := map[int]int{}, homeTables(found.rules)
	for link := range p.view.Pairs {
		r, steered := found.inUse(tables[p.view.Local(link).Address], p.view.Remote(link).Address, p.isUp)
		if !steered {
			continue
		}
		via := link
		for i, local := range p.view.Self.Ports {
			if path, ok := p.view.FindPair(local.Address, r.gateway); ok && r.onLink && p.ports[i].Index == r.ifindex &&
				p.view.Pairs[path].Peer == p.view.Pairs[link].Peer {
				via = path
			}
		}
		adopted[link], p.courses[link].Via, p.shadows[link] = via, via, route{metrics: r.metrics}
		p.owned[p.view.Pairs[link].Local] = true
	}
	return adopted
}
