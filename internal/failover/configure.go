package failover

import (
	"container/heap"
	"reflect"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/policy"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// New returns an engine for the given ports, in the order of the view's.
// Adopted gives the paths on which an earlier daemon left links.
func New(
	now time.Time, view *cluster.View, settings Settings, ports []linkstate.Port,
	adopted map[cluster.LinkID]cluster.Forwarding,
) *Engine {
	e := &Engine{}
	e.build(now, view, settings, ports)
	e.planHellos(now)
	for id, forwarding := range adopted {
		e.adopt(now, e.links[id], forwarding)
	}
	for _, p := range e.paths {
		if p.peer.can().reflectProbes && settings.Damping != nil {
			p.keptDamping = settings.Damping(p.id)
			p.Adopt(now, p.keptDamping)
		}
	}
	return e
}

// Reconfigure applies a new view and new settings as a difference. Call it only between steps.
//
// A peer is identified by its name, and a port, a path or a link by its addresses. Whatever remains keeps its state,
// though its id may change, and the next steps hand out every link's forwarding, report and known peering again. Holds,
// the pause, active marks, hints, switch plans and planned moves stay too. No earlier LeaseLinks may be used.
func (e *Engine) Reconfigure(now time.Time, view *cluster.View, settings Settings, ports []linkstate.Port) {
	paths, links := e.paths, e.links
	e.build(now, view, settings, ports)
	for _, p := range paths {
		p.removed = int(p.id) >= len(e.paths) || e.paths[p.id] != p
	}
	for _, l := range links {
		if l.home.removed {
			e.removeLink(now, l)
			e.passOnMarks(l)
		} else {
			e.carryOver(now, l)
		}
	}
	for _, l := range e.links {
		l.resend()
	}
	e.planHellos(now)
	e.applyHolds(now)
	e.SetPorts(now, ports)
}

// build lays out the ports, peers, paths and links of a view, and reuses those that the engine already has.
func (e *Engine) build(now time.Time, view *cluster.View, settings Settings, ports []linkstate.Port) {
	keepsOrders := e.view != nil && e.settings.Ranking == settings.Ranking && reflect.DeepEqual(e.view.Self, view.Self)
	before := e.view
	e.view = view
	e.settings = settings
	e.intervals = intervalsFor(view, settings)
	e.rounds = map[int]int{}
	e.activeLinks = 0
	e.greeter.proving = 0
	kept := e.keptPaths()
	e.buildPorts(now, ports)
	e.buildPeers(now, kept)
	e.paths = make([]*path, 0, len(view.Paths))
	for id := range view.PathIDs() {
		e.addPath(now, id, kept[id])
	}
	e.links = make([]*link, 0, len(view.Links))
	for id := range view.LinkIDs() {
		e.addLink(now, id)
	}
	e.timers = nil
	for i, p := range e.peers {
		if !keepsOrders || !before.Has(view.Peers[i]) {
			p.known = make([]policy.Path, len(p.paths))
			p.hintsChanged = true
			e.prefer(p)
		}
		e.setDecodings(p)
		heap.Push(&e.timers, p)
	}
	e.planPolls(now)
}

// keptPaths returns the engine's paths that the view has too, by their ids in the view.
func (e *Engine) keptPaths() map[cluster.PathID]*path {
	kept := make(map[cluster.PathID]*path, len(e.paths))
	for _, p := range e.paths {
		id, found := e.view.FindPath(p.local.config.Address, p.remote.config.Address)
		if found && e.view.Peers[e.view.Paths[id].Peer].Name == p.peer.name {
			kept[id] = p
		}
	}
	return kept
}

// reusePort returns the port that has the configuration's address, reconfigured, or else a new port in a given state.
func reusePort(ports []*port, config cluster.Port, state linkstate.Port, since time.Time) *port {
	at := slices.IndexFunc(ports, func(p *port) bool { return p.config.Address == config.Address })
	if at < 0 {
		return &port{Port: state, config: config, since: since}
	}
	ports[at].config = config
	return ports[at]
}

// buildPorts sets a new port's state without an event, since a port that is down from the start has not just failed.
func (e *Engine) buildPorts(now time.Time, states []linkstate.Port) {
	before, configs := e.ports, e.view.Self.Ports
	e.ports = nil
	for i, config := range configs {
		local := reusePort(before, config, states[i], now)
		local.nic = slices.IndexFunc(configs, func(other cluster.Port) bool { return other.Name() == config.Name() })
		local.paths = nil
		local.healthyPaths = 0
		local.tests = lossTests{}
		e.ports = append(e.ports, local)
	}
}

// buildPeers treats a peer as new if none of its paths is kept. A kept peer keeps its point, and so its standbys.
func (e *Engine) buildPeers(now time.Time, kept map[cluster.PathID]*path) {
	e.peers = make([]*peer, len(e.view.Peers))
	for id, path := range kept {
		e.peers[e.view.Paths[id].Peer] = path.peer
	}
	own, seats := e.view.Seat(e.view.Self.Name)
	for i, node := range e.view.Peers {
		if e.peers[i] == nil {
			theirs, _ := e.view.Seat(node.Name)
			e.peers[i] = &peer{name: node.Name, since: now, pausedHere: e.paused}
			e.peers[i].point = policy.Point(own, theirs, seats)
			e.peersMet++
			if len(kept) > 0 {
				e.peers[i].point = policy.LatePoint(own, e.peersMet)
			}
		}
		p := e.peers[i]
		p.weArePrimary = e.view.Self.Name < node.Name || e.settings.Role == wire.Observing
		p.due = now
		p.paths = make([]*path, 0, len(p.paths))
		p.links = make([]*link, 0, len(p.links))
		p.replies = nil // the replies have the old ids, and the peer will ask again
		before := p.ports
		p.ports = make([]*port, 0, len(node.Ports))
		for _, config := range node.Ports {
			p.ports = append(p.ports, reusePort(before, config, linkstate.Port{}, time.Time{}))
		}
	}
}

// addPath adds the path that was kept for an id or, given nil, a new one.
func (e *Engine) addPath(now time.Time, id cluster.PathID, p *path) {
	ends := e.view.Paths[id]
	peer, local := e.peers[ends.Peer], e.ports[ends.Local]
	if p == nil {
		p = &path{peer: peer, local: local, remote: peer.ports[ends.Remote]}
		p.Path = linkstate.NewPath(now, e.intervals.probes)
	}
	p.id = id
	p.SetTiming(e.intervals.probes)
	sharesRail := local.config.Rail != "" && local.config.Rail == p.remote.config.Rail
	p.confirmed = sharesRail || p.confirmed && peer.can().reflectProbes
	p.controlFor = nil
	p.monitor.abandonRound()
	p.countedHealthy = false
	p.awaitsTest = false
	p.updateHealthyCount()
	e.paths = append(e.paths, p)
	peer.paths = append(peer.paths, p)
	local.paths = append(local.paths, p)
}

func (e *Engine) addLink(now time.Time, id cluster.LinkID) {
	home := e.paths[e.view.Home(id)]
	if home.link == nil {
		home.link = &link{home: home, active: home, since: now, persistent: persistent{forwarding: cluster.Unsteered}}
	}
	l := home.link
	l.id = id
	l.countedProving = false // until the link's next step
	if l.activeUsers > 0 {
		e.activeLinks++
	}
	e.links = append(e.links, l)
	home.peer.links = append(home.peer.links, l)
	if home.local.isReleased() {
		e.reviewOwnership(now, home)
	}
}

// passOnMarks gives a removed link's active marks to the link that now has its addresses, as after a peer is renamed.
// Runtimes know a link by its addresses, so they will not mark it again.
func (e *Engine) passOnMarks(removed *link) {
	id, found := e.view.FindLink(removed.home.local.config.Address, removed.home.remote.config.Address)
	if found && removed.activeUsers > 0 {
		e.links[id].activeUsers = removed.activeUsers
		e.links[id].runtimeUsers = removed.runtimeUsers
		e.activeLinks++
	}
}

// removeLink drops a link that has left the configuration. A switch that is under way goes on without the link.
func (e *Engine) removeLink(now time.Time, l *link) {
	e.events.countUnprotected(now, l, false)
	for _, lp := range slices.Clone(l.linkPlans) {
		lp.finish(nil)
	}
}

// carryOver makes a kept link forget the ports that are gone, and the paths that the link may no longer take.
func (e *Engine) carryOver(now time.Time, l *link) {
	peer := l.home.peer
	lost := func(p *path) bool { return p != nil && !slices.Contains(l.preferred, p) }
	l.published = slices.DeleteFunc(l.published, lost)
	l.proofs = slices.DeleteFunc(l.proofs, func(pr *proof) bool { return lost(pr.path) })
	l.theirs = slices.DeleteFunc(l.theirs, func(x exclusion) bool {
		return !slices.Contains(e.ports, x.port) && !slices.Contains(peer.ports, x.port)
	})
	if lost(l.adoptedStandby) {
		l.adoptedStandby = nil
	}
	if lost(l.corroboration.control) {
		l.corroboration = corroboration{}
	}
	if lost(l.plannedMove.path) {
		l.plannedMove = pendingMove{}
	}
	if lost(l.active) {
		l.returnHome(now)
	}
	if l.exists() {
		l.rank(now)
	}
}

// returnHome takes a link off a path that the configuration has lost. The new generation makes the peer follow.
func (l *link) returnHome(now time.Time) {
	l.active = l.home
	l.since = now
	l.generation++
	l.unacked = true
	l.movedFor = noFault
	l.corroboration = corroboration{}
	l.home.peer.triggerUpdate(now)
}

// resend makes the link's next step hand out its report, forwarding and peering, changed or not.
func (l *link) resend() {
	l.reported = Report{}
	l.forwardingStale = true
	l.peering.sent = false
}
