package hosts

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"
)

// Frame puts an Ethernet header before a payload.
func Frame(from, to net.HardwareAddr, etherType uint16, payload []byte) []byte {
	return slices.Concat(to, from, binary.BigEndian.AppendUint16(nil, etherType), payload)
}

// EtherType is that of an address's IP version.
func EtherType(address netip.Addr) uint16 {
	if address.Is4() {
		return unix.ETH_P_IP
	}
	return unix.ETH_P_IPV6
}

// Datagram returns an IP packet that holds UDP, with right checksums.
func Datagram(from, to netip.AddrPort, ttl int, payload []byte) []byte {
	udp := append(make([]byte, 8), payload...)
	binary.BigEndian.PutUint16(udp[0:], from.Port())
	binary.BigEndian.PutUint16(udp[2:], to.Port())
	binary.BigEndian.PutUint16(udp[4:], uint16(len(udp)))
	pseudoHeader := slices.Concat(from.Addr().AsSlice(), to.Addr().AsSlice(), []byte{0, unix.IPPROTO_UDP}, udp[4:6])
	sum := checksum(slices.Concat(pseudoHeader, udp))
	if sum == 0 { // which would mean that there is none
		sum = 0xffff
	}
	binary.BigEndian.PutUint16(udp[6:], sum)
	return packet(from.Addr(), to.Addr(), ttl, unix.IPPROTO_UDP, udp)
}

// IPInIP puts a packet into another of the same version.
func IPInIP(from, to netip.Addr, ttl int, inner []byte) []byte {
	if from.Is4() {
		return packet(from, to, ttl, unix.IPPROTO_IPIP, inner)
	}
	return packet(from, to, ttl, unix.IPPROTO_IPV6, inner)
}

func packet(from, to netip.Addr, ttl int, protocol byte, payload []byte) []byte {
	if from.Is6() {
		header := []byte{6 << 4, 0, 0, 0, 0, 0, protocol, byte(ttl)}
		binary.BigEndian.PutUint16(header[4:], uint16(len(payload)))
		return slices.Concat(header, from.AsSlice(), to.AsSlice(), payload)
	}
	const dontFragment = 0x40
	header := []byte{4<<4 | 5, 0, 0, 0, 0, 0, dontFragment, 0, byte(ttl), protocol, 0, 0}
	header = slices.Concat(header, from.AsSlice(), to.AsSlice())
	binary.BigEndian.PutUint16(header[2:], uint16(len(header)+len(payload)))
	binary.BigEndian.PutUint16(header[10:], checksum(header))
	return append(header, payload...)
}

// checksum is the Internet checksum of RFC 1071.
func checksum(data []byte) uint16 {
	var sum uint32
	for i, value := range data {
		sum += uint32(value) << (8 * (1 - i%2))
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return ^uint16(sum)
}
