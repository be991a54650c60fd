package cluster

import (
	"fmt"
	"net/netip"
	"slices"
)

// MaxPairs bounds the memory that one daemon takes, in the kernel and outside it.
const MaxPairs = 1 << 17

// None stands where the index of a pair is expected and there is no such pair.
const None = -1

// A View is the cluster as one node sees it. It never changes once made.
type View struct {
	Directory
	Self  Node
	Peers []Node
	// Pairs are grouped by peer. An index into them names a pair throughout the daemon.
	Pairs []Pair

	firstPairs []int // by peer, and one more
	pairs      map[[2]netip.Addr]int
	peers      map[netip.Addr]int
}

// A Pair is a local and a remote port that may be able to talk. It is both a path,
// which links can ride, and the link whose home that path is.
type Pair struct {
	Local  int // index into Self.Ports
	Peer   int // index into Peers
	Remote int // index into that peer's Ports
}

// NewView returns the cluster as the named node sees it.
func NewView(nodes []Node, self string) (*View, error) {
	at := slices.IndexFunc(nodes, func(n Node) bool { return n.Name == self })
	if at < 0 {
		return nil, fmt.Errorf("the configuration has no node %q", self)
	}
	return NewDirectory(nodes).View(nodes[at], slices.Concat(nodes[:at], nodes[at+1:]))
}

// View returns a node's view of some of the others.
func (d Directory) View(self Node, peers []Node) (*View, error) {
	v := &View{
		Directory:  d,
		Self:       self,
		Peers:      peers,
		firstPairs: []int{0},
		pairs:      map[[2]netip.Addr]int{},
		peers:      map[netip.Addr]int{},
	}
	for peer := range v.Peers {
		v.addPairs(peer)
		v.firstPairs = append(v.firstPairs, len(v.Pairs))
		if len(v.Pairs) > MaxPairs {
			return nil, fmt.Errorf("node %q has more than %d pairs of ports that may talk: give each port a rail", self.Name, MaxPairs)
		}
	}
	return v, nil
}

func (v *View) addPairs(peer int) {
	for l, local := range v.Self.Ports {
		for r, remote := range v.Peers[peer].Ports {
			if local.MayReach(remote) {
				v.peers[remote.Address] = peer
				v.pairs[[2]netip.Addr{local.Address, remote.Address}] = len(v.Pairs)
				v.Pairs = append(v.Pairs, Pair{Local: l, Peer: peer, Remote: r})
			}
		}
	}
}

// PairsOf returns the range of a peer's pairs.
func (v *View) PairsOf(peer int) (first, end int) { return v.firstPairs[peer], v.firstPairs[peer+1] }

// Local returns this node's port in a pair.
func (v *View) Local(pair int) Port {
	return v.Self.Ports[v.Pairs[pair].Local]
}

// Remote returns the peer's port in a pair.
func (v *View) Remote(pair int) Port {
	p := v.Pairs[pair]
	return v.Peers[p.Peer].Ports[p.Remote]
}

// FindPair looks a pair up by its addresses.
func (v *View) FindPair(local, remote netip.Addr) (int, bool) {
	pair, ok := v.pairs[[2]netip.Addr{local, remote}]
	return pair, ok
}

// FindPeer looks a peer up by any of its addresses that this node may reach.
func (v *View) FindPeer(address netip.Addr) (int, bool) {
	peer, ok := v.peers[address]
	return peer, ok
}

// A Course says where a link's packets go. Either path may be None.
type Course struct {
	// Via is the path in use. Without one, the kernel's own routing applies.
	Via int
	// Standby takes over, with no help from the daemon, if Via's device fails.
	Standby int
}

// Unsteered is the course of a link that nicd leaves alone.
var Unsteered = Course{Via: None, Standby: None}

// WrapperSize is what a packet grows by on a detour that crosses a router.
func WrapperSize(address netip.Addr) int {
	if address.Is4() {
		return 20
	}
	return 40
}
