package routes

import (
	"net/netip"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/rtnl"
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
	both := routerChoice{ipv4Multipath: true, ipv6: true}

	for name, test := range map[string]struct {
		choice routerChoice
		routes []listedRoute
		want   []nextHop
	}{
		"IPv6, the next metric":         {both, []listedRoute{by(10, dead6), by(20, live6)}, []nextHop{live6}},
		"IPv6, past a lost carrier":     {both, []listedRoute{by(9, dead6), by(9, cut6), by(20, live6)}, []nextHop{live6}},
		"IPv6, on a router":             {routerChoice{}, []listedRoute{by(10, dead6), by(20, live6)}, nil},
		"IPv6, with the dead one spare": {both, []listedRoute{by(10, live6), by(20, dead6)}, nil},
		"IPv6, with no other router":    {both, []listedRoute{by(10, dead6), otherTable}, nil},
		"IPv6, before a blackhole":      {both, []listedRoute{by(10, dead6), blackhole, by(20, live6)}, nil},
		"IPv6, with no lower metric":    {both, []listedRoute{by(1, dead6), by(20, live6)}, nil},
		"IPv4, the next metric":         {both, []listedRoute{by(10, dead4), by(20, live4)}, nil},
		"IPv4, the same metric":         {routerChoice{}, []listedRoute{by(0, dead4), by(0, live4)}, []nextHop{live4, live4}},
		"IPv4, multipath":               {both, []listedRoute{by(0, dead4, live4)}, []nextHop{live4, live4}},
		"IPv4, multipath by hash alone": {routerChoice{}, []listedRoute{by(0, dead4, live4)}, nil},
		"IPv4, by a label":              {both, []listedRoute{by(0, dead4, labelled4)}, nil},
	} {
		substitutes, avoided := planSubstitutes(test.routes, dead, test.choice)
		var got []nextHop
		for _, s := range substitutes {
			got = append(got, s.nextHops...)
		}
		if !slices.Equal(got, test.want) || len(avoided) != len(substitutes) {
			t.Errorf("%s: got %v avoiding %v, want %v", name, got, avoided, test.want)
		}
	}
}
