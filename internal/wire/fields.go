package wire

import (
	"net/netip"

	"golang.org/x/crypto/cryptobyte"
)

type builder struct{ *cryptobyte.Builder }

func (b builder) record(kind uint8, body func(builder)) {
	b.AddUint8(kind)
	b.AddUint16LengthPrefixed(func(child *cryptobyte.Builder) { body(builder{child}) })
}

// flags take a whole byte, from its lowest bit. The other bits are left to later versions.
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
