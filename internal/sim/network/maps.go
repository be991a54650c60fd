package network

import (
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/linkstate"
)

// A path is an entry of the BPF map of paths. Like a link, it outlives the daemon.
type path struct {
	id            cluster.PathID // NoPath once the entry is removed
	local, remote *Port
	hops          int
	link          *link // whose home the path is
	far           *path // the result of farEnd

	evidence linkstate.Evidence
	samples  failover.SampleCounts
	damping  linkstate.Damping

	// waitingSince is when the oldest unanswered traffic left, and answeredAt is when the latest answered probe left.
	waitingSince, answeredAt time.Time
	rtt                      time.Duration
	nextAlarm                time.Time
	// dataSeen and probeSeen say what has arrived since the last path query about the path.
	dataSeen, probeSeen bool
}

// A link is an entry of the BPF map of links.
type link struct {
	home            *path
	active, standby *path // either may be nil
	alternates      []alternate
	peering         cluster.Peering
	repair          repair
}

type alternate struct {
	*path
	isLastResort bool
}

// load makes the maps fit a view. The entries that remain keep their state, though their ids may change.
func (n *Node) load(view *cluster.View) {
	paths := make([]*path, len(view.Paths))
	for _, p := range n.paths {
		p.id = cluster.NoPath
		if id, remains := view.FindPath(p.local.Address, p.remote.Address); remains {
			paths[id] = p
		}
	}
	for id := range view.PathIDs() {
		if paths[id] == nil {
			local, remote := n.network.Port(view.Local(id).Address), n.network.Port(view.Remote(id).Address)
			paths[id] = &path{local: local, remote: remote, hops: hopsBetween(local, remote)}
			paths[id].link = &link{home: paths[id]}
		}
		paths[id].id = id
	}
	n.View = view
	n.paths = paths
	for _, p := range paths {
		l := p.link
		l.active = n.path(idOf(l.active))
		l.standby = n.path(idOf(l.standby))
	}
}

// apply writes a step's work to the maps.
func (n *Node) apply(work failover.Work) {
	for _, update := range work.Peerings {
		n.link(update.Link).peering = update.Peering
	}
	for _, update := range work.Updates {
		l := n.link(update.Link)
		l.active = n.path(update.Forwarding.Active)
		l.standby = n.path(update.Forwarding.Standby)
	}
	for _, update := range work.Alternates {
		l := n.link(update.Link)
		l.alternates = l.alternates[:0]
		for _, a := range update.Alternates {
			if a.Path != cluster.NoPath {
				l.alternates = append(l.alternates, alternate{n.paths[a.Path], a.IsLastResort})
			}
		}
	}
	for _, update := range work.Dampings {
		n.paths[update.Path].damping = update.Damping
	}
}

// Forwarding returns the paths that the daemon last gave a link.
func (n *Node) Forwarding(id cluster.LinkID) cluster.Forwarding {
	l := n.link(id)
	return cluster.Forwarding{Active: idOf(l.active), Standby: idOf(l.standby)}
}

// Peering returns what the daemon last told the programs about a link's far end.
func (n *Node) Peering(id cluster.LinkID) cluster.Peering { return n.link(id).peering }

// PathOf returns a link's active path, or its home path if the link is left to the kernel.
func (n *Node) PathOf(id cluster.LinkID) cluster.PathID {
	if active := n.link(id).active; active != nil {
		return active.id
	}
	return n.View.Home(id)
}

// Ends returns a path's two ports.
func (n *Node) Ends(id cluster.PathID) (local, remote *Port) {
	return n.paths[id].local, n.paths[id].remote
}

// Carries reports whether the fabric joins a path's ports, and both work.
func (n *Node) Carries(id cluster.PathID) bool { return n.paths[id].carries() }

func (n *Node) link(id cluster.LinkID) *link { return n.paths[n.View.Home(id)].link }

func (n *Node) path(id cluster.PathID) *path {
	if id == cluster.NoPath {
		return nil
	}
	return n.paths[id]
}

func idOf(p *path) cluster.PathID {
	if p == nil {
		return cluster.NoPath
	}
	return p.id
}

// farEnd returns the peer's entry for the path, or nil.
func (p *path) farEnd() *path {
	if idOf(p.far) != cluster.NoPath {
		return p.far
	}
	p.far = nil
	if peer := p.remote.Node; peer.View != nil {
		if id, known := peer.View.FindPath(p.remote.Address, p.local.Address); known {
			p.far = peer.paths[id]
		}
	}
	return p.far
}

// take returns a value and clears it, as the kernel's records are cleared when they are read.
func take[T any](record *T) T {
	var zero T
	value := *record
	*record = zero
	return value
}
