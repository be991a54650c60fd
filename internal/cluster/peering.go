package cluster

import (
	"crypto/sha256"
	"fmt"
)

// MaxLabel is the highest label that a node may give a link. Zero stands for none.
const MaxLabel = 13

// A Peering is what the data plane needs to know of a link's far end.
type Peering struct {
	// Accepts says that the link's detours are to be accepted: the peer has said hello and steers,
	// and both nodes' files have the link. The link's ports need not have answered each other yet.
	Accepts bool
	// HasProved says that the peer has asked for a proof of the link, and so may use a detour at any time.
	HasProved bool
	// Decodes says that the peer's programs know labels.
	Decodes bool
	// Label is the peer's label for the link, or zero.
	Label uint8
	// SharedLabel says that the peer has given the same label to another of its links to this node.
	SharedLabel bool
	// Prefixes says that the link's ports have prefixes, and that both nodes' files agree on them.
	Prefixes bool
	// MAC is the address of the peer's port, or zero if the peer has not said.
	MAC [6]byte
	// AckDelay bounds, in milliseconds, the delayed ACK of every TCP socket at the peer's end. Zero is no bound.
	AckDelay uint8
}

// PrefixDigest hashes the prefixes of a link's two ports, whichever port comes first.
// The digest is zero only if neither port has any.
func PrefixDigest(a, b Port) [4]byte {
	if len(a.Prefixes)+len(b.Prefixes) == 0 {
		return [4]byte{}
	}
	if b.Address.Less(a.Address) {
		a, b = b, a
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%v %v", a.Prefixes, b.Prefixes))
	sum[0] |= 1
	return [4]byte(sum[:])
}
