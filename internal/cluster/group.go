package cluster

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

const groupPrefix = "group:"

// DefaultGroup names the group of the configuration's ranks.
const DefaultGroup = groupPrefix + "default"

// GroupName names a runtime's own group. The name includes the user, so no user can enter another's group.
func GroupName(uid uint32, id string) string { return fmt.Sprintf("%s%d/%s", groupPrefix, uid, id) }

// IsGroup reports whether the owner of a hold is a group.
func IsGroup(owner string) bool { return strings.HasPrefix(owner, groupPrefix) }

// A Group maps ranks to ports. Ranks may share a port. A Group is immutable.
type Group struct {
	Name string
	// Digest is a hash of the ranks' addresses.
	Digest string

	addresses []netip.Addr
	ranks     map[netip.Addr][]uint32
}

// NewGroup takes each rank's address. The zero address leaves a rank out.
func NewGroup(name string, addresses []netip.Addr) *Group {
	g := &Group{Name: name, addresses: addresses, ranks: map[netip.Addr][]uint32{}}
	digest := sha256.New()
	for rank, address := range addresses {
		if address.IsValid() {
			g.ranks[address] = append(g.ranks[address], uint32(rank))
		}
		bytes := address.As16()
		digest.Write(bytes[:])
	}
	g.Digest = fmt.Sprintf("%.16x", digest.Sum(nil))
	return g
}

// Size is one more than the highest rank.
func (g *Group) Size() int { return len(g.addresses) }

// Address returns a rank's home.
func (g *Group) Address(rank uint32) (netip.Addr, bool) {
	if int(rank) >= len(g.addresses) {
		return netip.Addr{}, false
	}
	return g.addresses[rank], g.addresses[rank].IsValid()
}

// First returns the lowest rank. The group must not be empty.
func (g *Group) First() uint32 { return uint32(slices.IndexFunc(g.addresses, netip.Addr.IsValid)) }

// RanksAt returns the ranks whose home is the given address.
func (g *Group) RanksAt(address netip.Addr) []uint32 { return g.ranks[address] }

// Ports returns each rank's home, once.
func (g *Group) Ports() []netip.Addr {
	return slices.SortedFunc(maps.Keys(g.ranks), netip.Addr.Compare)
}

// Covers reports whether a link is between two of the group's ranks. The nil Group covers every link.
func (g *Group) Covers(local, remote netip.Addr) bool {
	return g == nil || g.ranks[local] != nil && g.ranks[remote] != nil
}

// LacksRank returns the error for a rank that is not in the group.
func (g *Group) LacksRank(rank uint32) error {
	if g.Name == DefaultGroup {
		return fmt.Errorf(`there is no rank %d in %s: add "rank = %[1]d" to a port in nicd's configuration`,
			rank, g.Name)
	}
	return fmt.Errorf("there is no rank %d in %s", rank, g.Name)
}
