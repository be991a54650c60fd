package wire

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/crypto/cryptobyte"
)

// A builder appends fields to a datagram. cryptobyte.Builder allocates for each record, which would be half of the work
// of a daemon with thousands of peers.
type builder struct{ datagram *[]byte }

func (b builder) AddBytes(bytes []byte) { *b.datagram = append(*b.datagram, bytes...) }
func (b builder) AddUint8(value uint8)  { *b.datagram = append(*b.datagram, value) }

func (b builder) AddUint16(value uint16) {
	*b.datagram = binary.BigEndian.AppendUint16(*b.datagram, value)
}

func (b builder) AddUint32(value uint32) {
	*b.datagram = binary.BigEndian.AppendUint32(*b.datagram, value)
}

func (b builder) AddUint64(value uint64) {
	*b.datagram = binary.BigEndian.AppendUint64(*b.datagram, value)
}

func (b builder) record(kind uint8, body func(builder)) {
	b.AddUint8(kind)
	b.AddUint16(0)
	start := len(*b.datagram)
	body(b)
	binary.BigEndian.PutUint16((*b.datagram)[start-2:], uint16(len(*b.datagram)-start))
}

// flags appends one byte of flags, from its lowest bit. The other bits are left to later versions.
func (b builder) flags(set ...bool) {
	var flags uint8
	for bit, isSet := range set {
		if isSet {
			flags |= 1 << bit
		}
	}
	b.AddUint8(flags)
}

func (b builder) counted(bytes []byte) {
	bytes = bytes[:min(len(bytes), 255)]
	b.AddUint8(uint8(len(bytes)))
	b.AddBytes(bytes)
}

func (b builder) ends(list ...Ends) {
	for _, ends := range list {
		b.counted(ends.Sender.AsSlice())
		b.counted(ends.Receiver.AsSlice())
	}
}

type reader struct{ *cryptobyte.String }

func (r reader) flags(set ...*bool) bool {
	var flags uint8
	ok := r.ReadUint8(&flags)
	for bit, isSet := range set {
		*isSet = flags>>bit&1 != 0
	}
	return ok
}

func (r reader) counted(bytes *[]byte) bool {
	return r.ReadUint8LengthPrefixed((*cryptobyte.String)(bytes))
}

func (r reader) address(address *netip.Addr) (ok bool) {
	var bytes []byte
	if r.counted(&bytes) {
		*address, ok = netip.AddrFromSlice(bytes)
	}
	return ok
}

func (r reader) ends(ends *Ends) bool {
	return r.address(&ends.Sender) && r.address(&ends.Receiver)
}
