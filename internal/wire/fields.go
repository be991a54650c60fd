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

// flag takes a whole byte, whose other bits are left to later versions.
func (b builder) flag(set bool) {
	if set {
		b.AddUint8(1)
	} else {
		b.AddUint8(0)
	}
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

func (r reader) flag(set *bool) bool {
	var flags uint8
	ok := r.ReadUint8(&flags)
	*set = flags&1 != 0
	return ok
}

func (r reader) address(address *netip.Addr) (ok bool) {
	var bytes cryptobyte.String
	if r.ReadUint8LengthPrefixed(&bytes) {
		*address, ok = netip.AddrFromSlice(bytes)
	}
	return ok
}

func (r reader) ends(ends *Ends) bool {
	return r.address(&ends.Sender) && r.address(&ends.Receiver)
}
