package routes

import (
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// A nextHop is one of the ways by which a route leaves.
type nextHop struct {
	ifindex int
	// gateway is invalid where there is none.
	gateway netip.Addr
	// extraWeight is one less than the weight, as the kernel gives it.
	extraWeight uint8
	onLink      bool
	noCarrier   bool
	// encapsulates says that the next hop adds a header, such as an MPLS label.
	encapsulates bool
}

func parseNextHops(header *nl.RtMsg, attributes map[uint16][]byte) (hops []nextHop) {
	add := func(hop unix.RtNexthop, attributes map[uint16][]byte) {
		if header.Type != unix.RTN_UNICAST || hop.Ifindex == 0 || hop.Flags&unix.RTNH_F_DEAD != 0 {
			return
		}
		hops = append(hops, nextHop{
			ifindex:      int(hop.Ifindex),
			gateway:      gatewayIn(attributes),
			extraWeight:  hop.Hops,
			onLink:       hop.Flags&unix.RTNH_F_ONLINK != 0,
			noCarrier:    hop.Flags&unix.RTNH_F_LINKDOWN != 0,
			encapsulates: attributes[unix.RTA_ENCAP] != nil,
		})
	}
	add(unix.RtNexthop{Ifindex: int32(rtnl.Uint32(attributes[unix.RTA_OIF])), Flags: uint8(header.Flags)}, attributes)
	for rest := attributes[unix.RTA_MULTIPATH]; len(rest) >= unix.SizeofRtNexthop; {
		hop := nl.DeserializeRtNexthop(rest).RtNexthop
		if int(hop.Len) < unix.SizeofRtNexthop || int(hop.Len) > len(rest) {
			break
		}
		if nested, err := rtnl.Attributes(rest[:hop.Len], unix.SizeofRtNexthop); err == nil {
			add(hop, nested)
		}
		rest = rest[hop.Len:]
	}
	return hops
}

func gatewayIn(attributes map[uint16][]byte) netip.Addr {
	const familySize = 2
	if via := attributes[unix.RTA_VIA]; len(via) > familySize {
		return rtnl.Addr(via[familySize:])
	}
	return rtnl.Addr(attributes[unix.RTA_GATEWAY])
}

// nextHopAttr returns the attribute that gives a route of one IP version its next hops.
func nextHopAttr(family int, hops []nextHop) *nl.RtAttr {
	if len(hops) == 1 && !hops[0].gateway.IsValid() { // IPv6 takes no such hop in a list
		return numberAttr(unix.RTA_OIF, hops[0].ifindex)
	}
	var list []byte
	for _, hop := range hops {
		entry := nl.RtNexthop{RtNexthop: unix.RtNexthop{Ifindex: int32(hop.ifindex), Hops: hop.extraWeight}}
		if hop.onLink {
			entry.Flags = unix.RTNH_F_ONLINK
		}
		if hop.gateway.IsValid() {
			entry.Children = append(entry.Children, gatewayAttr(family, hop.gateway))
		}
		list = append(list, entry.Serialize()...)
	}
	return nl.NewRtAttr(unix.RTA_MULTIPATH, list)
}

func gatewayAttr(family int, gateway netip.Addr) *nl.RtAttr {
	if rtnl.Family(gateway) == family {
		return addressAttr(unix.RTA_GATEWAY, gateway)
	}
	return nl.NewRtAttr(unix.RTA_VIA, append(nl.Uint16Attr(uint16(rtnl.Family(gateway))), gateway.AsSlice()...))
}

// gatewaysBy returns the gateway of each of a route's next hops on a device. It is invalid where there is none.
func (r listedRoute) gatewaysBy(ifindex int) (gateways []netip.Addr) {
	for _, hop := range r.nextHops {
		if hop.ifindex == ifindex {
			gateways = append(gateways, hop.gateway)
		}
	}
	return gateways
}

func (r listedRoute) leavesBy(ifindex int) bool { return r.gatewaysBy(ifindex) != nil }
