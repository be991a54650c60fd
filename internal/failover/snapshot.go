package failover

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// linksInPart bounds the time for which SnapshotPeers keeps the engine from its work.
const linksInPart = 32

// A NodeSnapshot is a copy of the node's own state. No snapshot shares memory that the engine changes, so the caller
// may read one while the engine works.
type NodeSnapshot struct {
	Name  string
	Hello wire.Hello
	// Moves counts the changes of path since the engine started.
	Moves                        int
	Paused, Observing, Protected bool
	Ports                        []PortSnapshot
}

// A PortSnapshot is a copy of a local port's state.
type PortSnapshot struct {
	Device, Rail string
	Address      netip.Addr
	Since        time.Time
	// Fault is zero if the port is up.
	Fault Fault
	Blame Blame
	// HasCommonFault is set if most peers have a port that is down in the same way.
	HasCommonFault bool
	// Holds has the Words of each hold on the port.
	Holds    []string
	HasLinks bool
	Paths    PathCounts
	Probes   ProbeCounts
}

// PathCounts counts a local port's paths by verdict.
type PathCounts struct{ Alive, Lossy, Dead int }

// A PeerSnapshot is a copy of a peer's state.
type PeerSnapshot struct {
	Name  string
	State PeerState
	Since time.Time
	// Version is as the peer sent it, and may not be printable.
	Version     string
	KeyMismatch bool
	// ConfigDiffers is set only in the Peers of a Part and the Peer of an Explanation.
	ConfigDiffers bool
}

// A Part is a copy of the state of a few peers and their links.
type Part struct {
	Peers []PeerSnapshot
	Links []LinkSnapshot
	// HasUnprotected says that one of the links counts against the node's protection.
	HasUnprotected bool
	IsLast         bool

	faults faultStore
}

// SnapshotNode copies the node's state, without its peers and links.
func (e *Engine) SnapshotNode() NodeSnapshot {
	node := NodeSnapshot{
		Name: e.view.Self.Name, Hello: e.settings.Hello, Moves: e.moves,
		Paused: e.paused, Observing: e.settings.Role == wire.Observing,
		Protected: e.events.unprotected == 0 && slices.ContainsFunc(e.links, (*link).exists),
	}
	for _, local := range e.ports {
		node.Ports = append(node.Ports, local.snapshot(e.holds[local.config.Address]))
	}
	return node
}

// SnapshotPeers copies the state of a few peers and their links, from the peer with the index first on. The engine may
// do any work but Reconfigure between the parts of one status.
//
// The copy overwrites the memory of spare, which may be zero. Allocating can make the caller help the garbage collector
// for milliseconds.
func (e *Engine) SnapshotPeers(now time.Time, first int, spare Part) Part {
	part := Part{Peers: spare.Peers[:0], Links: spare.Links[:0], faults: spare.faults[:0]}
	links := 0
	for _, p := range e.peers[first:] {
		if links >= linksInPart {
			return part
		}
		part.Peers = append(part.Peers, e.snapshotPeer(p))
		links += len(p.links)
		for _, l := range p.links {
			if l.home.confirmed && !l.home.unlisted {
				part.Links = append(part.Links, e.snapshotLink(now, l, &part.faults))
				part.HasUnprotected = part.HasUnprotected || l.unprotected
			}
		}
	}
	part.IsLast = true
	return part
}

func (p *port) snapshot(holds []Hold) PortSnapshot {
	s := PortSnapshot{
		Device: p.name(), Rail: p.config.Rail, Address: p.config.Address, Since: p.since,
		HasLinks: slices.ContainsFunc(p.paths, func(path *path) bool { return path.confirmed }),
		Paths:    p.countPaths(), Probes: p.probes,
	}
	if !p.up() {
		s.Fault = p.faultOf(PortDown)
	}
	s.HasCommonFault = p.hasCommonFault()
	if p.hasLostItsSwitch() {
		s.Blame = BlameFabric
	}
	for _, h := range holds {
		s.Holds = append(s.Holds, h.Words)
	}
	return s
}

// countPaths counts a local port's paths by verdict. Paths without a verdict, or that are not probed, are left out.
func (p *port) countPaths() (count PathCounts) {
	for _, path := range p.paths {
		switch {
		case !path.confirmed || path.unknownToPeer || !path.peer.can().reflectProbes:
		case path.is(linkstate.Dead):
			count.Dead++
		case path.monitor.lossy:
			count.Lossy++
		case path.is(linkstate.Alive):
			count.Alive++
		}
	}
	return count
}

func (e *Engine) snapshotPeer(p *peer) PeerSnapshot {
	copied := p.snapshot()
	copied.ConfigDiffers = p.hello.Config != [8]byte{} && p.hello.Config != e.settings.Hello.Config
	return copied
}

func (p *peer) snapshot() PeerSnapshot {
	return PeerSnapshot{
		Name: p.name, State: p.state, Since: p.since, Version: p.hello.Version, KeyMismatch: p.keyMismatch,
	}
}
