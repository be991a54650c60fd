// Package failover decides which path each link takes. It has no I/O and no clock:
// events and the time go in, and Work comes out for the caller to do.
//
// The caller reports events as they come. After each event, and at Due, the caller calls Step, does the Work, and calls
// Done. Causes, events and snapshots are typed values, which package report puts into words.
package failover

import (
	"container/heap"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/policy"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/linkstate"
)

// Settings are what an engine needs besides the cluster.
type Settings struct {
	Hello wire.Hello
	// Role is Observing for an engine whose forwarding is not applied.
	Role         wire.Role
	Silence      time.Duration
	HoldDown     time.Duration
	AutoFailback bool
	Ranking      policy.Ranking
	// Labels has this node's label for each link, or zero for none. A nil slice gives no link a label.
	Labels []uint8
	// Evidence returns what the kernel saw on a path since the last call for that path.
	Evidence func(path cluster.PathID) linkstate.Evidence
	// SampleCounts returns which of a path's samples came back since the last call for that path. From then on, a round
	// trip above slowAfter counts as slow.
	SampleCounts func(path cluster.PathID, slowAfter time.Duration) SampleCounts
	// Damping, if not nil, returns the record that an earlier engine last handed out for a path.
	Damping func(path cluster.PathID) linkstate.Damping
}

// Work is what a step asks of the caller, most urgent first. The slices are valid until the next step.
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

// reset empties the lists and keeps their memory.
func (w *Work) reset() {
	w.Peerings = w.Peerings[:0]
	w.Updates = w.Updates[:0]
	w.Alternates = w.Alternates[:0]
	w.Reports = w.Reports[:0]
	w.Messages = w.Messages[:0]
	w.Probes = w.Probes[:0]
	w.Samples = w.Samples[:0]
	w.Unresolved = w.Unresolved[:0]
	w.Dampings = w.Dampings[:0]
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

// A Probe tests a path. A control probe also asks the far end about the path in About, which is otherwise NoPath.
type Probe struct{ Path, About cluster.PathID }

// A Message is a message to send along a path. A proof goes at full size, with Link's addresses.
// Link means nothing for any other message.
type Message struct {
	Link    cluster.LinkID
	Path    cluster.PathID
	Message wire.Message
}

// An Engine is one node's link table, with all the state from which the table is derived.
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
	rounds      map[int]int // how many rounds of samples are under way, by their size
	// disagreesOnPause is a peer whose pause has differed from this node's, or nil.
	disagreesOnPause *peer

	timers  timerHeap
	stepped []*peer // taken off the timer heap by Step, until Done
	woken   []*peer // by another peer's step, until Done
	stepAt  time.Time

	messages, hellos, proofs budget
	greeter                  greeter

	work   Work
	moved  []move // in this step
	moves  int
	events eventBatcher
}

// Due is when the engine next wants a step, if nothing happens before. The zero time means never.
func (e *Engine) Due() time.Time {
	due := schedule.Earliest(e.events.due(), e.greeter.due())
	if len(e.timers) > 0 {
		due = schedule.Earliest(due, e.timers[0].due)
	}
	return due
}

// A step handles a bounded number of peers and links. After a port fails, the first triggered updates then leave before
// the last are built, and other events are handled in between.
const peersInStep, linksInStep = 32, 256

// Step handles the peers that are due, or the first few if there are many.
func (e *Engine) Step(now time.Time) Work {
	e.stepAt = now
	e.work.reset()
	e.greet(now)
	links := 0
	for len(e.stepped) < peersInStep && links < linksInStep && e.timers.hasDue(now) {
		p := heap.Pop(&e.timers).(*peer)
		e.stepped = append(e.stepped, p)
		links += len(p.links)
		e.stepPeer(now, p)
	}
	return e.work
}

func (e *Engine) stepPeer(now time.Time, p *peer) {
	p.due = e.nextPollOf(now, p)
	if e.failOverPort(now, p) {
		return
	}
	if p.can().reflectProbes {
		for _, path := range p.paths {
			e.observe(now, path)
		}
		e.checkPeerTimeout(now, p)
	}
	for _, l := range p.links {
		e.stepLink(now, l)
	}
	if len(p.unannounced) == 0 && e.prefer(p) { // ranking must not delay a failover
		p.wakeBy(now)
	}
	e.sendUpdates(now, p)
	for _, path := range p.paths {
		e.stepPath(now, path)
	}
}

// stepPath hands out a path's probe, samples and damping. It must come after the steps of the peer's links.
func (e *Engine) stepPath(now time.Time, p *path) {
	if p.reprobe {
		p.reprobe = false
		p.Suspect(now)
	}
	if p.watched() && p.WantsProbe(now) {
		e.work.Probes = append(e.work.Probes, Probe{p.id, idOf(p.controlFor)})
		p.controlFor = nil
	}
	if p.watched() && p.wantsNewNeighbour() {
		e.work.Unresolved = append(e.work.Unresolved, p.id)
	}
	e.sample(now, p)
	p.updateHealthyCount()
	if damping := p.Damping(); damping != p.keptDamping {
		p.keptDamping = damping
		e.work.Dampings = append(e.work.Dampings, DampingUpdate{p.id, damping})
	}
}

// failOverPort moves a peer's links off a failed local port, tells the peer, and reports whether any link moved. The
// peer's other work then waits for a later step, so that every peer gets its triggered update first.
func (e *Engine) failOverPort(now time.Time, p *peer) bool {
	before := len(e.moved)
	for _, path := range p.paths {
		if p.can().reflectProbes && !path.usable() {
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
func (e *Engine) Done(now time.Time) []Event {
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
		if m.fault.Cause.isSilence() {
			e.suspectSiblings(now, m.from.local)
		}
	}
	e.stepped = e.stepped[:0]
	e.moved = e.moved[:0]
	return e.events.publish(now, e.firstUnprotected)
}

// Behind reports whether the last step left peers that were due.
func (e *Engine) Behind() bool { return len(e.timers) > 0 && e.timers[0].due.Before(e.stepAt) }

// Flush returns the events that were still settling, when the engine is about to be dropped.
func (e *Engine) Flush(now time.Time) []Event {
	e.events.protectionDue = time.Time{}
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
	return e.events.open[0].Time
}

// Alarm tells the engine that a path has sent traffic and heard nothing.
func (e *Engine) Alarm(now time.Time, id cluster.PathID) {
	e.paths[id].busy = now
	// A peer for which there is traffic gets its first hello at once.
	if p := e.paths[id].peer; !p.isPresent() && p.tries == 0 {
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

// wake makes a peer due at once. Call it only between steps.
func (e *Engine) wake(now time.Time, p *peer) {
	p.wakeBy(now)
	heap.Fix(&e.timers, p.slot)
}
