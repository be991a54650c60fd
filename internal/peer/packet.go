package peer

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"
)

const (
	udpHeaderSize = 8
	hopLimit      = 64
	dontFragment  = 0x4000
)

func headersSize(address netip.Addr) int {
	if address.Is4() {
		return 20 + udpHeaderSize
	}
	return 40 + udpHeaderSize
}

// header returns an IP header for length bytes of UDP, in a slice with capacity for those bytes.
func (o Options) header(source, destination netip.Addr, length int) []byte {
	class := o.DSCP << 2
	p := make([]byte, 0, headersSize(source)+length)
	if source.Is4() {
		p = append(p, 0x45, class) // version 4, and a header of five words
		p = binary.BigEndian.AppendUint16(p, uint16(20+length))
		p = append(p, 0, 0, dontFragment>>8, 0)         // identification, flags and fragment offset
		p = append(p, hopLimit, unix.IPPROTO_UDP, 0, 0) // the checksum is filled in below
		p = append(append(p, source.AsSlice()...), destination.AsSlice()...)
		binary.BigEndian.PutUint16(p[10:], checksum(p, 0))
		return p
	}
	p = append(p, 0x60|class>>4, class<<4, 0, 0) // version 6, and no flow label
	p = binary.BigEndian.AppendUint16(p, uint16(length))
	p = append(p, unix.IPPROTO_UDP, hopLimit)
	return append(append(p, source.AsSlice()...), destination.AsSlice()...)
}

// packet builds an IP packet that holds a UDP datagram from nicd's port to nicd's port.
func (o Options) packet(source, destination netip.Addr, payload []byte) []byte {
	put16 := binary.BigEndian.AppendUint16
	length := uint16(udpHeaderSize + len(payload))
	p := o.header(source, destination, int(length))
	addresses := len(p) - 2*source.BitLen()/8
	p = put16(put16(put16(p, o.Port), o.Port), length)
	checksumAt := len(p)
	p = append(put16(p, 0), payload...)

	// The addresses lie just before the datagram, so one pass covers most of the pseudo-header too.
	binary.BigEndian.PutUint16(p[checksumAt:], checksum(p[addresses:], unix.IPPROTO_UDP+uint32(length)))
	return p
}

// checksum returns the Internet checksum (RFC 1071) of some bytes, starting from a partial sum.
func checksum(bytes []byte, sum uint32) uint16 {
	for ; len(bytes) > 1; bytes = bytes[2:] {
		sum += uint32(binary.BigEndian.Uint16(bytes))
	}
	if len(bytes) == 1 {
		sum += uint32(bytes[0]) << 8
	}
	// The remainder is the folded sum, except that it never gives the checksum 0, which in UDP means "none".
	return ^uint16(sum % 0xffff)
}
