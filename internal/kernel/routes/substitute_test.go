package routes

import (
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

func TestWhichRoutesGetASubstitute(t *testing.T) {
	hop := func(ifindex int, gateway string) nextHop {
		return nextHop{ifindex: ifindex, gateway: netip.MustParseAddr(gateway)}
	}
	dead4, live4 := hop(1, "10.0.0.1"), hop(2, "10.1.0.1")
	dead6, live6 := hop(1, "fe80::1"), hop(2, "fe80::1")
	cut6 := nextHop{ifindex: 3, gateway: live6.gateway, noCarrier: true}
	labelled4 := nextHop{ifindex: 2, gateway: live4.gateway, encapsulates: true}
	dead := map[neighbourKey]bool{{1, dead4.gateway}: true, {1, dead6.gateway}: true}
	by := func(metric uint32, hops ...nextHop) listedRoute {
		return listedRoute{
			routeKey: routeKey{table: unix.RT_TABLE_MAIN, metric: metric},
			route:    route{kind: unix.RTN_UNICAST},
			family:   rtnl.Family(hops[0].gateway),
			nextHops: hops,
		}
	}
	blackhole := by(15, live6)
	blackhole.kind = unix.RTN_BLACKHOLE
	blackhole.nextHops = nil
	otherTable := by(20, live6)
	otherTable.table = 100
	third6, failed6 := hop(4, "fe80::1"), hop(5, "fe80::1")
	preferred := by(30, third6)
	preferred.preference = 1
	routes := func(routes ...listedRoute) []listedRoute { return routes }

	for name, test := range map[string]struct {
		picks  bool
		routes []listedRoute
		want   []nextHop
	}{
		"IPv6, the next metric":      {true, routes(by(10, dead6), by(20, live6)), []nextHop{live6}},
		"IPv6, past a lost carrier":  {true, routes(by(9, dead6), by(9, cut6), by(20, live6)), []nextHop{live6}},
		"IPv6, past a failed router": {true, routes(by(8, failed6), by(9, dead6), by(20, live6)), []nextHop{live6}},
		"IPv6, by preference":        {true, routes(by(10, dead6), by(20, live6), preferred), []nextHop{third6}},
		"IPv6, on a router":          {false, routes(by(10, dead6), by(20, live6)), nil},
		"IPv6, with a dead spare":    {true, routes(by(10, live6), by(20, dead6)), nil},
		"IPv6, with no other router": {true, routes(by(10, dead6), otherTable), nil},
		"IPv6, before a blackhole":   {true, routes(by(10, dead6), blackhole, by(20, live6)), nil},
		"IPv4, the next metric":      {true, routes(by(10, dead4), by(20, live4)), nil},
		"IPv4, the same metric":      {false, routes(by(0, dead4), by(0, live4)), []nextHop{live4}},
		"IPv4, multipath":            {true, routes(by(0, dead4, live4)), []nextHop{live4}},
		"IPv4, by hash alone":        {false, routes(by(0, dead4, live4)), nil},
		"IPv4, by a label":           {true, routes(by(0, dead4, labelled4)), nil},
	} {
		planned := routerState{
			routes: test.routes, dead: dead, unresolved: map[neighbourKey]bool{{5, failed6.gateway}: true},
			rules:              []rule{{family: test.routes[0].family, priority: 32766, table: unix.RT_TABLE_MAIN}},
			picksIPv4Multipath: test.picks, picksIPv6: test.picks,
		}.plan(7400)
		var got []nextHop
		for _, s := range planned.routes {
			got = append(got, s.nextHops...)
		}
		if !slices.Equal(got, test.want) || len(planned.avoided) != len(planned.routes) {
			t.Errorf("%s: got %v avoiding %v, want %v", name, got, planned.avoided, test.want)
		}
	}
}
