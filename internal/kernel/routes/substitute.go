package routes

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	maxSubstitutes = 1024
	// substituteMetric is given because the kernel would pick one for IPv6.
	substituteMetric = 1
)

// A substitute is a copy of a route of the host's without its dead gateways, or a throw route that excepts a link
// from such a copy.
type substitute struct {
	route
	nextHops []nextHop
}

func (s substitute) equal(other substitute) bool {
	return s.route == other.route && slices.Equal(s.nextHops, other.nextHops)
}

func substituteFor(r listedRoute, hops []nextHop) substitute {
	return substitute{route{kind: r.kind, source: r.source, metrics: r.metrics}, hops}
}

// substitutes are all that takes the host's traffic off dead gateways.
type substitutes struct {
	routes map[routeKey]substitute
	// rules are by IP version.
	rules   map[int][]rule
	avoided map[neighbourKey]bool
	// hasChoice says that a dead gateway has an alternative, whether or not that works now.
	hasChoice bool
}

// A routerState is what the substitutes are planned from. Planning does no I/O.
type routerState struct {
	// routes are the host's, in the kernel's order. So are rules, which are its plain ones.
	routes []listedRoute
	rules  []rule
	// dead are the gateways whose death nicd hides from the kernel, and unresolved those that the kernel knows of.
	dead, unresolved map[neighbourKey]bool
	// The kernel picks among a prefix's routers by their neighbour entries only where these say so, and always for a
	// next-hop object and among IPv4 default routes of one metric.
	picksIPv4Multipath, picksIPv6 bool
	// linked has the destinations of the steered links, each with the device of a link's home port.
	linked []linkedPrefix
}

type linkedPrefix struct {
	prefix  netip.Prefix
	ifindex int
}

// prefix gives a default route its prefix, which parseRoute leaves out.
func (r listedRoute) prefix() netip.Prefix {
	switch {
	case r.destination.IsValid():
		return r.destination
	case r.family == unix.AF_INET6:
		return netip.PrefixFrom(netip.IPv6Unspecified(), 0)
	default:
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
}

// plan gives each of the host's tables a table of nicd's, from tableBase up.
func (s routerState) plan(tableBase int) substitutes {
	planned := substitutes{routes: map[routeKey]substitute{}, rules: map[int][]rule{}, avoided: map[neighbourKey]bool{}}
	var tables []int
	for _, r := range s.rules {
		if !slices.Contains(tables, r.table) && len(tables) < substituteTables {
			tables = append(tables, r.table)
		}
	}
	byPrefix := map[routeKey][]listedRoute{}
	for _, r := range s.routes {
		if at := slices.Index(tables, r.table); at >= 0 {
			key := routeKey{tableBase + at, r.prefix(), substituteMetric}
			byPrefix[key] = append(byPrefix[key], r)
		}
	}
	shortestFirst := func(a, b routeKey) int { return cmp.Or(a.destination.Compare(b.destination), a.table-b.table) }
	for _, key := range slices.SortedFunc(maps.Keys(byPrefix), shortestFirst) {
		candidates := s.candidates(byPrefix[key])
		inUse := s.deadGatewaysInUse(candidates)
		if inUse == nil {
			continue
		}
		planned.hasChoice = planned.hasChoice || len(candidates) > 1 || len(candidates[0].nextHops) > 1
		replacement, found := s.firstAlive(candidates)
		if !found || len(planned.routes) == maxSubstitutes {
			continue
		}
		planned.routes[key] = replacement
		for _, gateway := range inUse {
			planned.avoided[gateway] = true
		}
	}
	for _, r := range s.rules {
		if at := slices.Index(tables, r.table); at >= 0 {
			planned.rules[r.family] = append(planned.rules[r.family], rulesBefore(r, tableBase+at, planned.routes)...)
		}
	}
	maps.Copy(planned.routes, s.exceptions(planned.routes))
	return planned
}

// candidates returns those of one prefix's routes that the kernel would pick among, in the order of its choice.
func (s routerState) candidates(routes []listedRoute) []listedRoute {
	best := routes[0]
	isMultipath := len(best.nextHops) > 1
	switch {
	case best.family == unix.AF_INET6 && s.picksIPv6:
		// The kernel tries the lowest metric, and then all the others at once.
		round := func(r listedRoute) uint32 { return min(r.metric-best.metric, 1) }
		return slices.SortedStableFunc(slices.Values(routes), func(a, b listedRoute) int {
			return cmp.Or(cmp.Compare(round(a), round(b)), b.preference-a.preference)
		})
	case isMultipath && (best.usesObject || best.family == unix.AF_INET && s.picksIPv4Multipath):
		return routes[:1]
	case !isMultipath && best.family == unix.AF_INET && !best.destination.IsValid():
		return slices.DeleteFunc(slices.Clone(routes), func(r listedRoute) bool { return r.metric != best.metric })
	default:
		return nil
	}
}

// deadGatewaysInUse returns the dead gateways that the kernel may be using: those with the lowest metric, or those
// that come before the first gateway that works.
func (s routerState) deadGatewaysInUse(routes []listedRoute) (gateways []neighbourKey) {
	passedWorking := false
	for _, r := range routes {
		if passedWorking && r.metric != routes[0].metric {
			break
		}
		for _, hop := range r.nextHops {
			passedWorking = passedWorking || !s.isUseless(hop)
			if gateway := (neighbourKey{hop.ifindex, hop.gateway}); s.dead[gateway] {
				gateways = append(gateways, gateway)
			}
		}
	}
	return gateways
}

func (s routerState) isUseless(hop nextHop) bool {
	gateway := neighbourKey{hop.ifindex, hop.gateway}
	return hop.noCarrier || s.dead[gateway] || s.unresolved[gateway]
}

// firstAlive copies the first route that has next hops which work, with only those.
func (s routerState) firstAlive(routes []listedRoute) (substitute, bool) {
	for _, r := range routes {
		hops := slices.DeleteFunc(slices.Clone(r.nextHops), s.isUseless)
		if r.kind != unix.RTN_UNICAST || slices.ContainsFunc(hops, func(hop nextHop) bool { return hop.encapsulates }) {
			break
		}
		if len(hops) == 1 {
			hops[0].extraWeight = 0
		}
		if len(hops) > 0 {
			return substituteFor(r, hops), true
		}
	}
	return substitute{}, false
}

// rulesBefore returns the rules that put a table's substitutes just before a rule of the host's. For each length of
// prefix, the host's longer routes come first, so a substitute wins only over routes that its original wins over.
func rulesBefore(hosts rule, table int, routes map[routeKey]substitute) (rules []rule) {
	lengths := map[int]bool{}
	for key := range routes {
		if key.table == table && familyOf(key) == hosts.family {
			lengths[key.destination.Bits()] = true
		}
	}
	hosts.priority--
	own := hosts
	own.table = table
	own.isSubstitute = true
	for _, length := range slices.Backward(slices.Sorted(maps.Keys(lengths))) {
		hosts.minLength = length + 1
		own.minLength = length
		rules = append(rules, hosts, own)
	}
	return rules
}

// exceptions keeps the links on the host's own routes, so that the stack still sees them on their home ports. A link
// needs none where a substitute leaves by its home port alone.
func (s routerState) exceptions(routes map[routeKey]substitute) map[routeKey]substitute {
	throws := map[routeKey]substitute{}
	for key, r := range routes {
		for _, link := range s.linked {
			leavesHome := slices.ContainsFunc(r.nextHops, func(hop nextHop) bool { return hop.ifindex != link.ifindex })
			if !leavesHome || !key.destination.Overlaps(link.prefix) {
				continue
			}
			excepted := key
			if link.prefix.Bits() > key.destination.Bits() {
				excepted.destination = link.prefix
			}
			throws[excepted] = substitute{route: route{kind: unix.RTN_THROW}}
		}
	}
	return throws
}
