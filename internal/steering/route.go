package steering

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/rtnl"
)

// protocol marks nicd's routes and rules as its own. No routing daemon is known to use the number.
const protocol = 74

// A link has two routes, so that the kernel falls to the second by itself when it drops the first with its device.
const (
	metricVia     = 1
	metricStandby = 2
	// metricLastResort is for a link with no path in use. Its standby is then not proven, so no daemon adopts it.
	metricLastResort = 3
)

type routeKey struct {
	table       int
	destination netip.Addr
	metric      uint32
}

// route is comparable, unlike the library's Route, whose metrics do not survive a round trip.
type route struct {
	kind    uint8
	ifindex int
	gateway netip.Addr
	// onLink is set on detours, and on nothing else.
	onLink  bool
	source  netip.Addr
	metrics metrics
}

func numberAttr[T int | uint32](kind int, value T) *nl.RtAttr {
	return nl.NewRtAttr(kind, nl.Uint32Attr(uint32(value)))
}

func addressAttr(kind int, address netip.Addr) *nl.RtAttr {
	return nl.NewRtAttr(kind, address.AsSlice())
}

func hostHeader(destination netip.Addr) *nl.RtMsg {
	return &nl.RtMsg{RtMsg: unix.RtMsg{Family: uint8(rtnl.Family(destination)), Dst_len: uint8(destination.BitLen())}}
}

func (k routeKey) parts(header *nl.RtMsg) []nl.NetlinkRequestData {
	header.Protocol = protocol
	return []nl.NetlinkRequestData{
		header, addressAttr(unix.RTA_DST, k.destination), numberAttr(unix.RTA_TABLE, k.table), numberAttr(unix.RTA_PRIORITY, k.metric),
	}
}

func (s routeSocket) replace(key routeKey, r route) error {
	header := hostHeader(key.destination)
	header.Type = r.kind
	parts := append(key.parts(header), numberAttr(unix.RTA_OIF, r.ifindex))
	switch {
	case r.gateway.Is6() && key.destination.Is4():
		parts = append(parts, nl.NewRtAttr(unix.RTA_VIA, append(nl.Uint16Attr(unix.AF_INET6), r.gateway.AsSlice()...)))
	case r.gateway.IsValid():
		parts = append(parts, addressAttr(unix.RTA_GATEWAY, r.gateway))
	case r.kind != unix.RTN_THROW:
		header.Scope = unix.RT_SCOPE_LINK
	}
	if r.onLink {
		header.Flags = unix.RTNH_F_ONLINK
	}
	if r.source.IsValid() {
		parts = append(parts, addressAttr(unix.RTA_PREFSRC, r.source))
	}
	if r.metrics != "" {
		parts = append(parts, nl.NewRtAttr(unix.RTA_METRICS, []byte(r.metrics)))
	}
	if _, err := s.execute(unix.RTM_NEWROUTE, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK, parts...); err != nil {
		return fmt.Errorf("route to %s in table %d: %w", key.destination, key.table, err)
	}
	return nil
}

func (s routeSocket) remove(key routeKey) error {
	header := hostHeader(key.destination)
	header.Scope = unix.RT_SCOPE_NOWHERE // any
	if _, err := s.execute(unix.RTM_DELROUTE, unix.NLM_F_ACK, key.parts(header)...); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("remove route to %s from table %d: %w", key.destination, key.table, err)
	}
	return nil
}

// list returns nicd's routes, whatever tables an earlier configuration put them in.
func (s routeSocket) list() (map[routeKey]route, error) {
	return rtnl.Whole(func() (map[routeKey]route, error) {
		routes := map[routeKey]route{}
		var parseErr error
		err := s.request(unix.RTM_GETROUTE, unix.NLM_F_DUMP, &nl.RtMsg{RtMsg: unix.RtMsg{Protocol: protocol}}).ExecuteIter(unix.NETLINK_ROUTE, 0, func(message []byte) bool {
			parseErr = cmp.Or(parseErr, addListed(routes, message))
			return true
		})
		if err := cmp.Or(err, parseErr); err != nil {
			return nil, fmt.Errorf("list routes: %w", err)
		}
		return routes, nil
	})
}

func addListed(routes map[routeKey]route, message []byte) error {
	attributes, err := rtnl.Attributes(message, unix.SizeofRtMsg)
	if err != nil {
		return err
	}
	header := nl.DeserializeRtMsg(message)
	key := routeKey{int(rtnl.Uint32(attributes[unix.RTA_TABLE])), rtnl.Addr(attributes[unix.RTA_DST]), rtnl.Uint32(attributes[unix.RTA_PRIORITY])}
	isHostRoute := key.destination.IsValid() && int(header.Dst_len) == key.destination.BitLen()
	if header.Protocol == protocol && isHostRoute && key.table > unix.RT_TABLE_LOCAL && (key.metric <= metricLastResort || key.metric >= noteBit) {
		routes[key] = parseRoute(header, attributes)
	}
	return nil
}

func parseRoute(header *nl.RtMsg, attributes map[uint16][]byte) route {
	gateway := attributes[unix.RTA_GATEWAY]
	if via := attributes[unix.RTA_VIA]; len(via) > 2 {
		gateway = via[2:] // after its family
	}
	return route{
		kind:    header.Type,
		ifindex: int(rtnl.Uint32(attributes[unix.RTA_OIF])),
		gateway: rtnl.Addr(gateway),
		onLink:  header.Flags&unix.RTNH_F_ONLINK != 0,
		source:  rtnl.Addr(attributes[unix.RTA_PREFSRC]),
		metrics: metrics(attributes[unix.RTA_METRICS]),
	}
}
