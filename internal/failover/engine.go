// Package failover decides which path each link takes. It has no I/O and no clock:
// events and the time go in, and Work comes out for the caller to do.
//
// The caller reports events as they come. After each, and at Due, it calls Step,
// does the Work, and calls Done.
package failover

import (
	"container/heap"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/policy"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/schedule"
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
	// SampleCounts does the same for samples, and says from when the next ones are slow.
	SampleCounts func(path cluster.PathID, slowAfter time.Duration) SampleCounts
	// Damping returns what an earlier engine last handed out for a path. It may be nil.
	Damping func(path cluster.PathID) linkstate.Damping
}

// Work is what a step asks of the caller, most urgent first. It is valid until the next step.
type Work struct {
	Peerings   []PeeringUpdate
	Updates    []ForwardingUpdate
	Alternates []AlternatesUpdate
	Reports    []Report
	Messages   []Message
	Probes     []Probe
	Samples    []Sample
	// Unresolved are paths whose far end should be asked for its MAC address again.
	Unresolved []cluster.PathID
	// Dampings are to be kept for the next engine.
	Dampings []DampingUpdate
}

// A DampingUpdate gives a path's record of failures.
type DampingUpdate struct {
	Path    cluster.PathID
	Damping linkstate.Damping
}

// A ForwardingUpdate gives a link new paths.
type ForwardingUpdate struct {
	Link       cluster.LinkID
	Forwarding cluster.Forwarding
}

// A Probe tests a path and, as a witness, asks About another. Otherwise About is NoPath.
type Probe struct{ Path, About cluster.PathID }

// A Message is a message to send along a path. A proof goes at full size, with Link's addresses.
// Link means nothing for any other message.
type Message struct {
	Link    cluster.LinkID
	Path    cluster.PathID
	Message wire.Message
}

// An Engine is one node's link table and all that it is derived from.
type Engine struct {
	view      *cluster.View
	settings  Settings
	intervals intervals

	ports []*port
	peers []*peer
	paths []*path
	links []*link

	holds       holdsByPort
	paused      bool
	activeLinks int
	peersMet    int         // in all views so far
	rounds      map[int]int // how many meters are in a round, by its size

	timers  timerHeap
	stepped []*peer // taken off the agenda by Step, until Done
	woken   []*peer // by another peer's step, until Done
	stepAt  time.Time

	messages, hellos, proofs budget

	work   Work
	moved  []move // in this step
	moves  int
	events eventBatcher
}

// Due is when the engine next wants a step, if nothing happens before. The zero time means never.
func (e *Engine) Due() time.Time {
	due := e.events.due()
	if len(e.timers) > 0 {
		due = schedule.Earliest(due, e.timers[0].due)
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
		Updates:  e.work.Updates[:0], Reports: e.work.Reports[:0], Messages: e.work.Messages[:0],
		Probes: e.work.Probes[:0], Samples: e.work.Samples[:0], Unresolved: e.work.Unresolved[:0],
		Alternates: e.work.Alternates[:0], Dampings: e.work.Dampings[:0],
	}
	for links := 0; len(e.timers) > 0 && len(e.stepped) < peersInStep && links < linksInStep && !e.timers[0].due.After(now); {
		p := heap.Pop(&e.timers).(*peer)
		e.stepped, links = append(e.stepped, p), links+len(p.links)
		e.stepPeer(now, p)
	}
	return e.work
}

func (e *Engine) stepPeer(now time.Time, p *peer) {
	p.due = e.nextPollOf(now, p)
	if e.failOverPort(now, p) {
		return
	}
	if p.isPresent() {
		for _, path := range p.paths {
			e.observe(now, path)
		}
		e.checkPeerTimeout(now, p)
	}
	for _, l := range p.links {
		e.stepLink(now, l)
	}
	if len(p.unannounced) == 0 && e.prefer(p) { // never in a failover's way
		p.wakeBy(now)
	}
	e.sendUpdates(now, p)
	for _, path := range p.paths {
		if path.reprobe {
			path.reprobe = false
			path.Suspect(now)
		}
		if path.watched() && path.WantsProbe(now) {
			e.work.Probes = append(e.work.Probes, Probe{path.id, idOf(path.controlFor)})
			path.controlFor = nil
		}
		if path.watched() && path.wantsNewNeighbour() {
			e.work.Unresolved = append(e.work.Unresolved, path.id)
		}
		e.sample(now, path)
		path.updateHealthyCount()
		if damping := path.Damping(); damping != path.keptDamping {
			path.keptDamping = damping
			e.work.Dampings = append(e.work.Dampings, DampingUpdate{path.id, damping})
		}
	}
}

// failOverPort moves a peer's links off a local port that has failed, tells the peer, and reports whether there were any.
// It leaves all else to a step that comes after the other peers' notices.
func (e *Engine) failOverPort(now time.Time, p *peer) bool {
	before := len(e.moved)
	for _, path := range p.paths {
		if p.isPresent() && !path.usable() {
			e.observe(now, path)
		}
	}
	for _, l := range p.links {
		if l.exists() && !l.active.local.up() && l.standbyInForce() != nil {
			e.stepLink(now, l)
		}
	}
	e.sendTriggeredUpdate(now, p)
	return len(e.moved) > before
}

// Done tells the engine when the last step's work was finished, and returns the events that are ready.
func (e *Engine) Done(now time.Time) []api.Event {
	for _, probe := range e.work.Probes {
		e.paths[probe.Path].Probed(e.stepAt, now)
	}
	for _, p := range e.stepped {
		for _, path := range p.paths {
			if path.watched() && !path.stable() {
				p.wakeBy(path.Due())
			}
		}
		heap.Push(&e.timers, p)
	}
	for _, p := range e.woken {
		e.wake(now, p)
	}
	e.woken = nil
	for _, m := range e.moved {
		e.events.noteMove(now, m)
		m.link.home.peer.remember(now, m)
		if m.fault.code == api.CodeSilent {
			e.suspectSiblings(now, m.from.local)
		}
	}
	e.stepped, e.moved = e.stepped[:0], e.moved[:0]
	return e.events.publish(now, e.firstUnprotected)
}

// Behind reports whether the last step left peers that were due.
func (e *Engine) Behind() bool { return len(e.timers) > 0 && e.timers[0].due.Before(e.stepAt) }

// Flush returns the events that were still settling, when the engine is about to be dropped.
func (e *Engine) Flush(now time.Time) []api.Event {
	e.events.tallyDue = time.Time{}
	for _, s := range e.events.open {
		s.due = now
	}
	return e.events.publish(now, e.firstUnprotected)
}

// OldestUnsettled is the time of the oldest event that is still settling, or zero.
func (e *Engine) OldestUnsettled() time.Time {
	if len(e.events.open) == 0 {
		return time.Time{}
	}
	return e.events.open[0].began
}

// Alarm reports that a path has sent traffic and heard nothing.
func (e *Engine) Alarm(now time.Time, id cluster.PathID) {
	e.paths[id].busy = now
	if p := e.paths[id].peer; !p.isPresent() && p.tries == 0 { // a link that was adopted cannot wait for its peer's turn
		p.helloBy(now)
		e.wake(now, p)
	}
	e.suspect(now, e.paths[id])
}

// FarMTU is the MTU of a path's far port, or zero if the peer has not said.
func (e *Engine) FarMTU(path cluster.PathID) int { return e.paths[path].remote.MTU }

// HasLoss reports whether a local port is up, and yet some of its paths are dead or lossy.
func (e *Engine) HasLoss(port int) bool {
	local := e.ports[port]
	if !local.up() || local.healthyPaths == len(local.paths) {
		return false
	}
	count := local.countPaths()
	return count.Dead+count.Lossy > 0
}

// Moves counts the changes of path so far.
func (e *Engine) Moves() int { return e.moves }

// wake has a peer stepped at once. It is for use between steps.
func (e *Engine) wake(now time.Time, p *peer) {
	p.wakeBy(now)
	heap.Fix(&e.timers, p.slot)
}
