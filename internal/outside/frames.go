package outside

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ethernet"
	"github.com/mdlayher/ndp"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

// The libraries' encoders fail only for addresses of the wrong size or family, which this file never gives them.

// probe returns an ARP request or a neighbour solicitation. It is broadcast, or multicast, if hostMAC is zero.
func probe(sourceMAC MAC, source netip.Addr, hostMAC MAC, host netip.Addr) []byte {
	if host.Is4() {
		if hostMAC == (MAC{}) {
			hostMAC = MAC(ethernet.Broadcast)
		}
		return frame(sourceMAC, hostMAC, unix.ETH_P_ARP, arpRequest(arp.OperationRequest, sourceMAC, source, host))
	}
	destination := host
	if hostMAC == (MAC{}) {
		destination, _ = ndp.SolicitedNodeMulticast(host)
		hostMAC = groupMAC(destination)
	}
	solicitation, _ := ndp.MarshalMessageChecksum(&ndp.NeighborSolicitation{
		TargetAddress: host,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: sourceMAC[:]}},
	}, source, destination)
	packet := ipv6Packet(source, destination, unix.IPPROTO_ICMPV6, ndp.HopLimit, solicitation)
	return frame(sourceMAC, hostMAC, unix.ETH_P_IPV6, packet)
}

// anonymousSource returns a source for a probe that changes no host's entry for this node's addresses.
func anonymousSource(mac MAC, host netip.Addr) netip.Addr {
	if host.Is4() {
		return netip.IPv4Unspecified()
	}
	return linkLocal(mac)
}

// announcement returns a broadcast that only switches learn from. It is reverse ARP, as for a migrated virtual machine.
func announcement(mac MAC) []byte {
	const reverseRequest = 3
	nobody := netip.IPv4Unspecified()
	return frame(mac, MAC(ethernet.Broadcast), unix.ETH_P_RARP, arpRequest(reverseRequest, mac, nobody, nobody))
}

// listenerReport returns an MLD report for a solicited-node group. Until it has one, a switch that snoops keeps the
// group's neighbour solicitations from the new cable. The MAC address of any other group does not give its IP address.
func listenerReport(source, group MAC) (_ []byte, isSolicitedNode bool) {
	address := netip.AddrFrom16([16]byte{0xff, 0x02, 11: 0x01, 0xff, group[3], group[4], group[5]})
	if groupMAC(address) != group {
		return nil, false
	}
	from := linkLocal(source)
	const delayAndReserved = 4
	body := &icmp.RawBody{Data: append(make([]byte, delayAndReserved), address.AsSlice()...)}
	message := icmp.Message{Type: ipv6.ICMPTypeMulticastListenerReport, Body: body}
	report, _ := message.Marshal(icmp.IPv6PseudoHeader(from.AsSlice(), address.AsSlice()))
	routerAlert := []byte{unix.IPPROTO_ICMPV6, 0, 5, 2, 0, 0, 1, 0}
	packet := ipv6Packet(from, address, unix.IPPROTO_HOPOPTS, 1, slices.Concat(routerAlert, report))
	return frame(source, group, unix.ETH_P_IPV6, packet), true
}

func arpRequest(operation arp.Operation, sourceMAC MAC, source, target netip.Addr) []byte {
	request, _ := arp.NewPacket(operation, sourceMAC[:], source, make([]byte, len(sourceMAC)), target)
	bytes, _ := request.MarshalBinary()
	return bytes
}

func ipv6Packet(source, destination netip.Addr, next, hopLimit uint8, payload []byte) []byte {
	header := binary.BigEndian.AppendUint16([]byte{ipv6.Version << 4, 0, 0, 0}, uint16(len(payload)))
	return slices.Concat(header, []byte{next, hopLimit}, source.AsSlice(), destination.AsSlice(), payload)
}

func frame(source, destination MAC, kind ethernet.EtherType, payload []byte) []byte {
	f := ethernet.Frame{Destination: destination[:], Source: source[:], EtherType: kind, Payload: payload}
	bytes, _ := f.MarshalBinary()
	return bytes
}

func groupMAC(group netip.Addr) MAC {
	bytes := group.As16()
	return MAC{0x33, 0x33, bytes[12], bytes[13], bytes[14], bytes[15]}
}

// linkLocal returns the IPv6 address that EUI-64 gives a MAC address.
func linkLocal(mac MAC) netip.Addr {
	return netip.AddrFrom16([16]byte{0xfe, 0x80, 8: mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]})
}
