package routes

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// protocol marks nicd's routes and rules as its own. No routing daemon is known to use the number.
const protocol = 74

// IsOwnProtocol reports whether a route's protocol number is one of nicd's.
func IsOwnProtocol(number int) bool { return number == protocol || number == substituteProtocol }

// rtaNextHopObject is RTA_NH_ID.
const rtaNextHopObject = 30

type routeKey struct {
	table       int
	destination netip.Prefix
	metric      uint32
}

// A route is comparable, unlike the library's Route, whose metrics do not survive a round trip.
type route struct {
	kind    uint8
	ifindex int
	gateway netip.Addr
	onLink  bool
	source  netip.Addr
	// metrics is RTA_METRICS as the kernel gives it, so a copy has every setting, known to nicd or not.
	metrics string
}

// A listedRoute is a route as the kernel reports it.
type listedRoute struct {
	routeKey
	route
	protocol uint8
	family   int
	// nextHops are those of a unicast route, be it one or several. They leave out what the kernel has marked dead.
	nextHops []nextHop
	// preference is that of an IPv6 router, from -1 to 1.
	preference int
	// usesObject says that the next hops are those of a next-hop object.
	usesObject bool
	// isSelective says that the route is only for some sources, or for one type of service.
	isSelective bool
}

func hostPrefix(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

func numberAttr[T int | uint32](kind int, value T) *nl.RtAttr {
	return nl.NewRtAttr(kind, nl.Uint32Attr(uint32(value)))
}

func addressAttr(kind int, address netip.Addr) *nl.RtAttr {
	return nl.NewRtAttr(kind, address.AsSlice())
}

func headerFor(destination netip.Prefix) *nl.RtMsg {
	return &nl.RtMsg{
		RtMsg: unix.RtMsg{Family: uint8(rtnl.Family(destination.Addr())), Dst_len: uint8(destination.Bits())},
	}
}

func (k routeKey) parts(header *nl.RtMsg, owner uint8) []nl.NetlinkRequestData {
	header.Protocol = owner
	return []nl.NetlinkRequestData{
		header,
		addressAttr(unix.RTA_DST, k.destination.Addr()),
		numberAttr(unix.RTA_TABLE, k.table),
		numberAttr(unix.RTA_PRIORITY, k.metric),
	}
}

func (s socket) putRoute(key routeKey, r route) error {
	header := headerFor(key.destination)
	header.Type = r.kind
	parts := append(key.parts(header, protocol), numberAttr(unix.RTA_OIF, r.ifindex))
	if r.gateway.IsValid() {
		parts = append(parts, addressAttr(unix.RTA_GATEWAY, r.gateway))
	} else {
		header.Scope = unix.RT_SCOPE_LINK
	}
	if r.onLink {
		header.Flags = unix.RTNH_F_ONLINK
	}
	return s.writeRoute(key, append(parts, r.settings()...))
}

// settings returns the attributes of a route that do not depend on its next hop.
func (r route) settings() (parts []nl.NetlinkRequestData) {
	if r.source.IsValid() {
		parts = append(parts, addressAttr(unix.RTA_PREFSRC, r.source))
	}
	if r.metrics != "" {
		parts = append(parts, nl.NewRtAttr(unix.RTA_METRICS, []byte(r.metrics)))
	}
	return parts
}

func (s socket) writeRoute(key routeKey, parts []nl.NetlinkRequestData) error {
	const flags = unix.NLM_F_CREATE | unix.NLM_F_REPLACE | unix.NLM_F_ACK
	if _, err := s.execute(unix.RTM_NEWROUTE, flags, parts...); err != nil {
		return fmt.Errorf("route to %s in table %d: %w", key.destination, key.table, err)
	}
	return nil
}

func (s socket) removeRoute(key routeKey) error { return s.removeRouteOf(protocol, key) }

func (s socket) removeRouteOf(owner uint8, key routeKey) error {
	header := headerFor(key.destination)
	header.Scope = unix.RT_SCOPE_NOWHERE // any
	_, err := s.execute(unix.RTM_DELROUTE, unix.NLM_F_ACK, key.parts(header, owner)...)
	if err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("remove route to %s from table %d: %w", key.destination, key.table, err)
	}
	return nil
}

// listRoutes returns the routes that pass both the kernel's filter and the caller's, and how many passed the first.
func (s socket) listRoutes(filter unix.RtMsg, keep func(listedRoute) bool) (_ []listedRoute, seen int, _ error) {
	routes, err := rtnl.Whole(func() (routes []listedRoute, _ error) {
		seen = 0
		var parseErr error
		request := s.request(unix.RTM_GETROUTE, unix.NLM_F_DUMP, &nl.RtMsg{RtMsg: filter})
		err := request.ExecuteIter(unix.NETLINK_ROUTE, 0, func(message []byte) bool {
			seen++
			r, err := parseRoute(message)
			parseErr = cmp.Or(parseErr, err)
			if err == nil && keep(r) {
				routes = append(routes, r)
			}
			return true
		})
		if err := cmp.Or(err, parseErr); err != nil {
			return nil, fmt.Errorf("list routes: %w", err)
		}
		return routes, nil
	})
	return routes, seen, err
}

// listOwnRoutes returns nicd's routes, whatever tables an earlier configuration put them in.
func (s socket) listOwnRoutes() (map[routeKey]route, error) {
	listed, _, err := s.listRoutes(unix.RtMsg{Protocol: protocol}, func(r listedRoute) bool {
		return r.protocol == protocol && r.table > unix.RT_TABLE_LOCAL && r.destination.IsValid()
	})
	routes := make(map[routeKey]route, len(listed))
	for _, r := range listed {
		routes[r.routeKey] = r.route
	}
	return routes, err
}

// parseRoute gives a default route no valid destination.
func parseRoute(message []byte) (listedRoute, error) {
	attributes, err := rtnl.Attributes(message, unix.SizeofRtMsg)
	if err != nil {
		return listedRoute{}, err
	}
	header := nl.DeserializeRtMsg(message)
	r := listedRoute{
		routeKey: routeKey{
			table:  int(rtnl.Uint32(attributes[unix.RTA_TABLE])),
			metric: rtnl.Uint32(attributes[unix.RTA_PRIORITY]),
		},
		route: route{
			kind:    header.Type,
			ifindex: int(rtnl.Uint32(attributes[unix.RTA_OIF])),
			gateway: gatewayIn(attributes),
			onLink:  header.Flags&unix.RTNH_F_ONLINK != 0,
			source:  rtnl.Addr(attributes[unix.RTA_PREFSRC]),
			metrics: string(attributes[unix.RTA_METRICS]),
		},
		protocol:    header.Protocol,
		family:      int(header.Family),
		nextHops:    parseNextHops(header, attributes),
		usesObject:  attributes[rtaNextHopObject] != nil,
		isSelective: header.Src_len != 0 || header.Tos != 0,
	}
	if preference := attributes[unix.RTA_PREF]; len(preference) > 0 {
		r.preference = int(int8(preference[0]<<6) >> 6) // a signed number of two bits
	}
	if header.Dst_len > 0 {
		r.destination = netip.PrefixFrom(rtnl.Addr(attributes[unix.RTA_DST]), int(header.Dst_len))
	}
	return r, nil
}
