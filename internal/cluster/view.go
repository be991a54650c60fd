package cluster

import (
	"fmt"
	"iter"
	"net/netip"
	"slices"
)

// MaxPaths bounds the memory that one daemon takes, in the kernel and outside it.
const MaxPaths = 1 << 17

// A LinkID is an index into a view's Links.
type LinkID int

// A PathID is an index into a view's Paths.
type PathID int

// NoPath stands where a path is expected and there is none.
const NoPath PathID = -1

// A View is the cluster as one node sees it. A View is immutable.
type View struct {
	Directory
	Self  Node
	Peers []Node
	// Paths and Links are both grouped by peer.
	Paths []Path
	Links []Link

	firstPaths []PathID // by peer, and then len(Paths)
	paths      map[[2]netip.Addr]PathID
	peers      map[netip.Addr]int
}

// A Path is a local and a remote port that may be able to talk.
type Path struct {
	Local  int // index into Self.Ports
	Peer   int // index into Peers
	Remote int // index into that peer's Ports
}

// A Link is the traffic between a local and a remote port, whichever path carries it.
type Link struct {
	// Home is the path between the link's own two ports.
	Home PathID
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
		firstPaths: []PathID{0},
		paths:      make(map[[2]netip.Addr]PathID, CountPorts(peers)),
		peers:      make(map[netip.Addr]int, CountPorts(peers)),
	}
	for peer := range v.Peers {
		v.addPaths(peer)
		v.firstPaths = append(v.firstPaths, PathID(len(v.Paths)))
		if len(v.Paths) > MaxPaths {
			return nil, fmt.Errorf("node %q has more than %d pairs of ports that may talk: give each port a rail",
				self.Name, MaxPaths)
		}
	}
	return v, nil
}

// addPaths adds a link with each path, so a link and its home have the same index. Only this file relies on that.
func (v *View) addPaths(peer int) {
	for l, local := range v.Self.Ports {
		for r, remote := range v.Peers[peer].Ports {
			if local.MayReach(remote) {
				id := PathID(len(v.Paths))
				v.peers[remote.Address] = peer
				v.paths[[2]netip.Addr{local.Address, remote.Address}] = id
				v.Paths = append(v.Paths, Path{Local: l, Peer: peer, Remote: r})
				v.Links = append(v.Links, Link{Home: id})
			}
		}
	}
}

func span[ID ~int](first, end ID) iter.Seq[ID] {
	return func(yield func(ID) bool) {
		for id := first; id < end; id++ {
			if !yield(id) {
				return
			}
		}
	}
}

// PathIDs yields every path, in order.
func (v *View) PathIDs() iter.Seq[PathID] { return span(0, PathID(len(v.Paths))) }

// LinkIDs yields every link, in order.
func (v *View) LinkIDs() iter.Seq[LinkID] { return span(0, LinkID(len(v.Links))) }

// PathsOf yields the paths to a peer, in order.
func (v *View) PathsOf(peer int) iter.Seq[PathID] {
	return span(v.firstPaths[peer], v.firstPaths[peer+1])
}

// LinksOf yields the links to a peer, in order.
func (v *View) LinksOf(peer int) iter.Seq[LinkID] {
	return span(LinkID(v.firstPaths[peer]), LinkID(v.firstPaths[peer+1]))
}

// Home returns the path between a link's own two ports.
func (v *View) Home(link LinkID) PathID { return v.Links[link].Home }

// Local returns this node's port of a path.
func (v *View) Local(path PathID) Port {
	return v.Self.Ports[v.Paths[path].Local]
}

// Remote returns the peer's port of a path.
func (v *View) Remote(path PathID) Port {
	p := v.Paths[path]
	return v.Peers[p.Peer].Ports[p.Remote]
}

// FindPath looks a path up by its ports' addresses.
func (v *View) FindPath(local, remote netip.Addr) (PathID, bool) {
	path, ok := v.paths[[2]netip.Addr{local, remote}]
	return path, ok
}

// FindLink looks a link up by its home ports' addresses.
func (v *View) FindLink(local, remote netip.Addr) (LinkID, bool) {
	home, ok := v.FindPath(local, remote)
	return LinkID(home), ok
}

// FindPeer looks a peer up by any of its addresses that this node may reach.
func (v *View) FindPeer(address netip.Addr) (int, bool) {
	peer, ok := v.peers[address]
	return peer, ok
}
