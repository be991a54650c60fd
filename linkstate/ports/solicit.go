package ports

import (
	"bytes"
	"context"
	"maps"
	"net"
	"net/netip"
	"slices"

	"github.com/mdlayher/arp"
	"github.com/mdlayher/ethernet"
	"github.com/mdlayher/ndp"
	"github.com/mdlayher/packet"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// isAnswered asks once for an address on a device, and reports whether another host answers before ctx ends. A failure
// counts as no answer: the device may be going down, and the caller asks again.
func isAnswered(ctx context.Context, ifindex int, address netip.Addr) bool {
	device, err := net.InterfaceByIndex(ifindex)
	if err != nil {
		return false
	}
	if address.Is4() {
		return isAnsweredByARP(ctx, device, address)
	}
	return isAdvertised(ctx, device, address)
}

// isAnsweredByARP sends a probe as in RFC 5227, which changes no cache. Answers from this host's own ports are ignored.
func isAnsweredByARP(ctx context.Context, device *net.Interface, address netip.Addr) bool {
	own, err := rtnl.Devices()
	if err != nil {
		return false
	}
	// A packet socket is used because arp.Client refuses a device that has no address.
	conn, err := packet.Listen(device, packet.Datagram, unix.ETH_P_ARP, nil)
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	nobody := make(net.HardwareAddr, len(device.HardwareAddr))
	probe, err := arp.NewPacket(arp.OperationRequest, device.HardwareAddr, netip.IPv4Unspecified(), nobody, address)
	if err != nil {
		return false
	}
	payload, _ := probe.MarshalBinary() // it cannot fail
	if _, err := conn.WriteTo(payload, &packet.Addr{HardwareAddr: ethernet.Broadcast}); err != nil {
		return false
	}
	for {
		size, _, err := conn.ReadFrom(payload)
		if err != nil {
			return false
		}
		var heard arp.Packet
		isSender := func(d rtnl.Device) bool { return bytes.Equal(d.MAC[:], heard.SenderHardwareAddr) }
		if heard.UnmarshalBinary(payload[:size]) == nil && heard.SenderIP == address &&
			!slices.ContainsFunc(slices.Collect(maps.Values(own)), isSender) {
			return true
		}
	}
}

// isAdvertised sends a neighbour solicitation. The source is the link-local address, since a solicitation from no
// address would make another host's duplicate detection fail.
func isAdvertised(ctx context.Context, device *net.Interface, address netip.Addr) bool {
	conn, _, err := ndp.Listen(device, ndp.LinkLocal)
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	group, err := ndp.SolicitedNodeMulticast(address)
	question := &ndp.NeighborSolicitation{
		TargetAddress: address,
		Options:       []ndp.Option{&ndp.LinkLayerAddress{Direction: ndp.Source, Addr: device.HardwareAddr}},
	}
	if err != nil || conn.WriteTo(question, nil, group) != nil {
		return false
	}
	for {
		heard, _, _, err := conn.ReadFrom()
		if err != nil {
			return false
		}
		if answer, ok := heard.(*ndp.NeighborAdvertisement); ok && answer.TargetAddress == address {
			return true
		}
	}
}
