// Package failover decides which path each link takes. It has no I/O and no clock:
// events and the time go in, and Work comes out for the caller to do.
//
// The caller reports events as they come. After each, and at Due, it calls Step,
// does the Work, and calls Done.
package failover

import (
	"container/heap"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/policy"
	"github.com/nicd/nicd/internal/schedule"
	"github.com/nicd/nicd/internal/wire"
	"github.com/nicd/nicd/linkstate"
)

// Settings are what an engine needs besides the cluster.
type Settings struct {
	Hello wire.Hello
	// Role is Observing for an engine whose forwarding nobody will follow.
	Role         wire.Role
	Silence      time.Duration
	HoldDown     time.Duration
	AutoFailback bool
	Ranking      policy.Ranking
	// Labels has this node's label for each link, or zero for none. A nil slice gives no link a label.
	Labels []uint8
	// Evidence returns what the kernel saw on a path since the last call for it.
	Evidence func(path cluster.PathID) linkstate.Evidence
	// Tally does the same for samples, and says from when the next ones are slow.
	Tally func(path cluster.PathID, slowAfter time.Duration) Tally
}

// Work is what a step asks of the caller, most urgent first. It is valid until the next step.
type Work struct {
	Peerings []PeeringUpdate
	Updates  []ForwardingUpdate
	Reports  []Report
	Letters  []Letter
	Probes   []Probe
	Samples  []Sample
	// Unresolved are paths whose far end should be asked for its MAC address again.
	Unresolved []cluster.PathID
}

// A ForwardingUpdate gives a link new paths.
type ForwardingUpdate struct {
	Link       cluster.LinkID
	Forwarding cluster.Forwarding
}

// A Probe tests a path and, as a witness, asks About another. Otherwise About is NoPath.
type Probe struct{ Path, About cluster.PathID }

// A Letter is a message to send along a path. A proof goes at full size, with Link's addresses.
// Link means nothing for any other message.
type Letter struct {
	Link    cluster.LinkID
	Path    cluster.PathID
	Message wire.Message
}

// An Engine is one node's link table and all that it is derived from.
type Engine struct {
	view     *cluster.View
	settings Settings
	pace     pace

	ports []*port
	peers []*peer
	paths []*path
	links []*link

	holds       holdsByPort
	paused      bool
	activeLinks int
	rounds      map[int]int // how many meters are in a round, by its size

	agenda  agenda
	stepped []*peer // taken off the agenda by Step, until Done
	stepAt  time.Time
	posted  time.Time // up to when the budget for letters is spent
	work    Work
	moved   []move // in this step
	moves   int
	news    newsroom
}

// New returns an engine for the given ports, in the order of the view's.
// Adopted gives the paths on which an earlier daemon left links.
func New(
	now time.Time, view *cluster.View, settings Settings, ports []linkstate.Port,
	adopted map[cluster.LinkID]cluster.Forwarding,
) *Engine {
	e := &Engine{view: view, settings: settings, pace: paceFor(view, settings), rounds: map[int]int{}}
	for _, config := range view.Self.Ports {
		nic := slices.IndexFunc(view.Self.Ports, func(other cluster.Port) bool { return other.Name() == config.Name() })
		e.ports = append(e.ports, &port{config: config, since: now, nic: nic})
	}
	for _, node := range view.Peers {
		e.peers = append(e.peers, newPeer(now, node, view.Self.Name < node.Name || settings.Role == wire.Observing))
	}
	for id := range view.PathIDs() {
		e.addPath(now, id)
	}
	for id := range view.LinkIDs() {
		e.addLink(now, id)
	}
	for _, p := range e.peers {
		own, seats := view.Seat(view.Self.Name)
		theirs, _ := view.Seat(p.name)
		p.point, p.known = policy.Point(own, theirs, seats), make([]policy.Path, len(p.paths))
		e.setDecodings(p)
		heap.Push(&e.agenda, p)
	}
	e.planVisits(now)
	e.SetPorts(now, ports)
	e.planHellos(now)
	e.news.open = nil // a port that is down from the start has not just failed
	for _, p := range e.peers {
		e.prefer(p)
	}
	for id, forwarding := range adopted {
		e.links[id].adopt(e.paths[forwarding.Active])
	}
	return e
}

func (e *Engine) addPath(now time.Time, id cluster.PathID) {
	pair := e.view.Paths[id]
	p, local := e.peers[pair.Peer], e.ports[pair.Local]
	home := &path{Path: linkstate.NewPath(now, e.pace.probes), id: id, peer: p, local: local, remote: p.ports[pair.Remote]}
	home.wired = local.config.Rail != "" && local.config.Rail == home.remote.config.Rail
	e.paths, p.paths, local.paths = append(e.paths, home), append(p.paths, home), append(local.paths, home)
}

func (e *Engine) addLink(now time.Time, id cluster.LinkID) {
	home := e.paths[e.view.Home(id)]
	l := &link{home: home, via: home, since: now, lasting: lasting{id: id, forwarding: cluster.Unsteered}}
	home.link = l
	e.links = append(e.links, l)
	home.peer.links = append(home.peer.links, l)
}

// Due is when the engine next wants a step, if nothing happens before. The zero time means never.
func (e *Engine) Due() time.Time {
	due := e.news.due()
	if len(e.agenda) > 0 {
		due = schedule.Earliest(due, e.agenda[0].due)
	}
	return due
}

// Short steps let the first notices of a port's failure leave before the last are written, and other events in between.
const peersInStep, linksInStep = 32, 256

// Step attends to the peers that are due, or to the first of them.
func (e *Engine) Step(now time.Time) Work {
	e.stepAt = now
	e.work = Work{
		Peerings: e.work.Peerings[:0],
		Updates:  e.work.Updates[:0], Reports: e.work.Reports[:0], Letters: e.work.Letters[:0],
		Probes: e.work.Probes[:0], Samples: e.work.Samples[:0], Unresolved: e.work.Unresolved[:0],
	}
	for links := 0; len(e.agenda) > 0 && len(e.stepped) < peersInStep && links < linksInStep && !e.agenda[0].due.After(now); {
		p := heap.Pop(&e.agenda).(*peer)
		e.stepped, links = append(e.stepped, p), links+len(p.links)
		e.stepPeer(now, p)
	}
	return e.work
}

func (e *Engine) stepPeer(now time.Time, p *peer) {
	p.due = e.nextVisit(now, p)
	if e.evacuate(now, p) {
		return
	}
	if p.present {
		for _, path := range p.paths {
			e.observe(now, path)
		}
		e.judgePeer(now, p)
	}
	for _, l := range p.links {
		e.stepLink(now, l)
	}
	if len(p.fled) == 0 && e.prefer(p) { // never in a failover's way
		p.wakeBy(now)
	}
	e.converse(now, p)
	for _, path := range p.paths {
		if path.onTrial {
			path.onTrial = false
			path.Suspect(now)
		}
		if path.watched() && path.WantsProbe(now) {
			e.work.Probes = append(e.work.Probes, Probe{path.id, idOf(path.witnessFor)})
			path.witnessFor = nil
		}
		if path.watched() && path.wantsNewNeighbour() {
			e.work.Unresolved = append(e.work.Unresolved, path.id)
		}
		e.sample(now, path)
		path.tally()
	}
}

// evacuate moves a peer's links off a local port that has failed, tells the peer, and reports whether there were any.
// It leaves all else to a step that comes after the other peers' notices.
func (e *Engine) evacuate(now time.Time, p *peer) bool {
	before := len(e.moved)
	for _, path := range p.paths {
		if p.present && !path.usable() {
			e.observe(now, path)
		}
	}
	for _, l := range p.links {
		if l.exists() && !l.via.local.up() && l.standby != nil {
			e.stepLink(now, l)
		}
	}
	e.notify(now, p)
	return len(e.moved) > before
}

// Done tells the engine when the last step's work was finished, and returns the events that are ready.
func (e *Engine) Done(now time.Time) []api.Event {
	for _, probe := range e.work.Probes {
		e.paths[probe.Path].Probed(e.stepAt, now)
	}
	for _, p := range e.stepped {
		for _, path := range p.paths {
			if path.watched() && !path.calm() {
				p.wakeBy(path.Due())
			}
		}
		heap.Push(&e.agenda, p)
	}
	for _, m := range e.moved {
		e.news.noteMove(now, m)
		m.link.home.peer.remember(now, m)
		if m.fault.code == api.CodeSilent {
			e.suspectSiblings(now, m.from.local)
		}
	}
	e.stepped, e.moved = e.stepped[:0], e.moved[:0]
	return e.news.publish(now, e.firstExposure)
}

// Behind reports whether the last step left peers that were due.
func (e *Engine) Behind() bool { return len(e.agenda) > 0 && e.agenda[0].due.Before(e.stepAt) }

// Flush returns the events that were still settling, when the engine is about to be dropped.
func (e *Engine) Flush(now time.Time) []api.Event {
	e.news.tallyDue = time.Time{}
	for _, s := range e.news.open {
		s.due = now
	}
	return e.news.publish(now, e.firstExposure)
}

// Alarm reports that a path has sent traffic and heard nothing.
func (e *Engine) Alarm(now time.Time, id cluster.PathID) {
	e.paths[id].busy = now
	if p := e.paths[id].peer; !p.present && p.tries == 0 { // a link that was adopted cannot wait for its peer's turn
		p.helloBy(now)
		e.wake(now, p)
	}
	e.suspect(now, e.paths[id])
}

// FarMTU is the MTU of a path's far port, or zero if the peer has not said.
func (e *Engine) FarMTU(path cluster.PathID) int { return e.paths[path].remote.MTU }

// Moves counts the changes of path so far.
func (e *Engine) Moves() int { return e.moves }

// wake has a peer stepped at once. It is for use between steps.
func (e *Engine) wake(now time.Time, p *peer) {
	p.wakeBy(now)
	heap.Fix(&e.agenda, p.slot)
}
