package routes

import (
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// A substitute is a copy of a route of the host's without its dead gateways. It has the same table and prefix, and
// comes just before that route, so it wins over no other. This file decides on them, and does no I/O.
type substitute struct {
	route
	nextHops []nextHop
}

// routerChoice says where the kernel picks among a prefix's routers by the state of their neighbour entries. It
// always does so for a next-hop object, and among IPv4 default routes of one metric.
type routerChoice struct{ ipv4Multipath, ipv6 bool }

// key gives a default route its prefix, which parseRoute leaves out.
func (r listedRoute) key() routeKey {
	key := r.routeKey
	if key.destination.IsValid() {
		return key
	}
	key.destination = netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	if r.family == unix.AF_INET6 {
		key.destination = netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	}
	return key
}

// planSubstitutes takes the host's routes in the kernel's order. It also returns the gateways that the substitutes
// avoid.
func planSubstitutes(hosts []listedRoute, dead map[neighbourKey]bool, choice routerChoice) (
	substitutes map[routeKey]substitute, avoided map[neighbourKey]bool,
) {
	byPrefix := map[routeKey][]listedRoute{}
	for _, r := range hosts {
		prefix := routeKey{table: r.table, destination: r.key().destination}
		byPrefix[prefix] = append(byPrefix[prefix], r)
	}
	substitutes, avoided = map[routeKey]substitute{}, map[neighbourKey]bool{}
	for _, routes := range byPrefix {
		candidates := choice.candidates(routes)
		inUse := deadGatewaysInUse(candidates, dead)
		key, fits := substituteKey(routes[0])
		replacement, found := firstAlive(candidates, dead)
		if inUse == nil || !fits || !found {
			continue
		}
		substitutes[key] = replacement
		for _, gateway := range inUse {
			avoided[gateway] = true
		}
	}
	return substitutes, avoided
}

// candidates returns those of one prefix's routes that the kernel would pick among.
func (c routerChoice) candidates(routes []listedRoute) []listedRoute {
	best := routes[0]
	isMultipath := len(best.nextHops) > 1
	switch {
	case best.family == unix.AF_INET6 && c.ipv6:
		return routes
	case isMultipath && (best.usesObject || best.family == unix.AF_INET && c.ipv4Multipath):
		return routes[:1]
	case !isMultipath && best.family == unix.AF_INET && !best.destination.IsValid():
		return slices.DeleteFunc(slices.Clone(routes), func(r listedRoute) bool { return r.metric != best.metric })
	default:
		return nil
	}
}

// deadGatewaysInUse returns the dead gateways of the routes with the lowest metric.
func deadGatewaysInUse(routes []listedRoute, dead map[neighbourKey]bool) (gateways []neighbourKey) {
	for _, r := range routes {
		for _, hop := range r.nextHops {
			if gateway := (neighbourKey{hop.ifindex, hop.gateway}); r.metric == routes[0].metric && dead[gateway] {
				gateways = append(gateways, gateway)
			}
		}
	}
	return gateways
}

// substituteKey returns the place just before a route. IPv4 puts a new route before others of its metric. IPv6 needs a
// lower metric, and 1 is the lowest.
func substituteKey(r listedRoute) (key routeKey, fits bool) {
	key = r.key()
	if r.family == unix.AF_INET {
		return key, true
	}
	key.metric--
	return key, r.metric > 1
}

// firstAlive copies the first route that has next hops which are not dead, with only those.
func firstAlive(routes []listedRoute, dead map[neighbourKey]bool) (substitute, bool) {
	for _, r := range routes {
		hops := slices.DeleteFunc(slices.Clone(r.nextHops), func(hop nextHop) bool {
			return hop.noCarrier || dead[neighbourKey{hop.ifindex, hop.gateway}]
		})
		if r.kind != unix.RTN_UNICAST || slices.ContainsFunc(hops, func(hop nextHop) bool { return hop.encapsulates }) {
			break
		}
		if len(hops) == 0 {
			continue
		}
		if len(hops) == 1 {
			hops[0].extraWeight = 0
		}
		// If an IPv4 default route has one next hop, the kernel weighs it against the next route, and may take that.
		if len(hops) == 1 && r.family == unix.AF_INET && !r.destination.IsValid() {
			hops = append(hops, hops[0])
		}
		return substituteFor(r, hops), true
	}
	return substitute{}, false
}

func substituteFor(r listedRoute, hops []nextHop) substitute {
	return substitute{route{source: r.source, metrics: r.metrics}, hops}
}

func (s substitute) equal(other substitute) bool {
	return s.route == other.route && slices.Equal(s.nextHops, other.nextHops)
}
