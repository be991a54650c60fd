package failover

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/linkstate"
)

// Reconnected tells the engine that a peer has a new daemon, which knows nothing that was sent before.
func (e *Engine) Reconnected(now time.Time, id int) {
	p := e.peers[id]
	// Hand out the peerings again: connections that were opened while the peer's daemon was away are not tuned yet.
	for _, l := range p.links {
		l.peering.sent = false
	}
	if slices.ContainsFunc(p.links, (*link).onBackup) {
		p.triggerUpdate(now) // a peer that has rebooted sends by the home path
	} else {
		p.scheduleUpdate(now)
	}
	e.wake(now, p)
}

// An Arrival is how a datagram reached the daemon's socket: by which device, and with which addresses.
type Arrival struct {
	Ifindex       int
	Local, Remote netip.Addr
}

// Receive takes a fresh, authentic message from a peer.
func (e *Engine) Receive(now time.Time, id int, at Arrival, message wire.Message) {
	p := e.peers[id]
	p.heard = now
	if message.State != nil {
		e.receiveState(now, p, message.State)
	}
	if message.Proof != nil {
		e.receiveProof(now, p, at, message.Proof)
	}
	e.wake(now, p)
}

func (e *Engine) receiveState(now time.Time, p *peer, state *wire.State) {
	e.receivePorts(now, p, state)
	e.markUnlisted(now, p, state)
	switch {
	case state.Role == wire.Leaving || state.Role == wire.Observing && e.settings.Role != wire.Observing:
		e.peerPassive(now, p, state)
		return
	case e.settings.Role == wire.Leaving:
		if len(state.Links) == 0 { // the peer has heard the goodbye
			p.confirmLeave(now)
		}
		return
	}
	e.peerUp(now, p, state.Hello)
	e.receivePause(p, state.Paused)
	e.receiveDecodings(p, state)
	for _, theirs := range state.Links {
		if e.settings.Role == wire.Steering {
			e.reconcile(now, p, theirs)
		}
	}
	for _, l := range p.links {
		if e.settings.Role == wire.Observing { // the peer reports no links to an observer
			l.peerReported = true
			l.unacked = false
		}
	}
	p.unanswered = 0
	p.owesState = p.owesState || state.WantsReply
	e.scheduleAfterState(now, p)
}

// scheduleAfterState decides when to ask the peer again. A large state comes in parts, so all the links count, and not
// just those in the message.
func (e *Engine) scheduleAfterState(now time.Time, p *peer) {
	switch {
	case slices.ContainsFunc(p.links, func(l *link) bool { return l.unacked && l.movedFor == deadPath }):
		p.urgent = true
		p.helloBy(now.Add(backoff(firstUpdateWait, p.tries, e.intervals.hello)))
	case slices.ContainsFunc(p.links, func(l *link) bool { return l.unacked || e.awaitsLabel(l) }):
		p.helloBy(now.Add(backoff(firstHelloWait, p.tries, e.intervals.hello)))
	case p.askDue.IsZero() || p.askDue.After(now): // otherwise an update is waiting to be sent
		p.askDue = schedule.Forever
		p.helloDue = now.Add(e.intervals.hello)
		p.urgent = false
		p.tries = 0
	}
}

func (e *Engine) receivePorts(now time.Time, p *peer, state *wire.State) {
	for _, remote := range p.ports {
		before := remote.State
		wasKnown := remote.MTU != 0
		remote.update(state)
		if remote.State == before {
			continue
		}
		if wasKnown { // otherwise the port may have been down for long
			remote.since = now
		}
		for _, path := range p.paths {
			if path.remote == remote {
				e.retry(now, path)
			}
		}
	}
}

// update sets a peer's port to what a state message says of it. A port that the message does not list counts as up.
func (p *port) update(state *wire.State) {
	address := p.config.Address
	p.State = linkstate.PortUp
	p.listed = false
	if at := slices.IndexFunc(state.Down, func(d wire.DownPort) bool { return d.Address == address }); at >= 0 {
		p.State = state.Down[at].State
		p.listed = true
	}
	if at := slices.IndexFunc(state.Up, func(u wire.UpPort) bool { return u.Address == address }); at >= 0 {
		up := state.Up[at]
		p.listed = true
		p.MAC = up.MAC
		p.Cable = int(up.Cable)
		p.MTU = int(up.MTU)
		p.Megabits = int(up.Megabits)
		p.NUMA = int(up.NUMA)
		p.rdma = up.RDMA
		p.healthyPaths = int(up.Healthy)
		p.queue.Grade = up.Queue
	}
}

// reconcile takes the peer's report of a link, and follows the peer if that report outranks this node's. The higher
// generation wins, and the primary wins a tie.
func (e *Engine) reconcile(now time.Time, p *peer, theirs wire.Link) {
	home, active := e.findPath(p, theirs.Home), e.findPath(p, theirs.Via)
	if home == nil || active == nil {
		return // the nodes' files differ, and no repeat would help
	}
	l := home.link
	home.confirmed = true
	active.confirmed = true
	if !p.weArePrimary {
		l.published = l.published[:0]
		for _, ends := range theirs.Standbys {
			if standby := e.findPath(p, ends); slices.Contains(l.preferred, standby) {
				l.published = append(l.published, standby)
			}
		}
	}
	e.receiveExclusions(now, l, theirs.Exclusions)
	p.takeHints(&l.theirHints, theirs.Hints)
	if theirs.Generation > l.generation || theirs.Generation == l.generation && !p.weArePrimary {
		if active != l.active {
			isNewer := theirs.Generation > l.generation
			e.follow(now, l, active, theirs.Failed && isNewer, theirs.Lossy && isNewer)
		}
		l.generation = theirs.Generation
	}
	l.unacked = theirs.Generation != l.generation || active != l.active
}

// follow makes the move that the peer has made. Failed and lossy give the peer's verdict on the old path.
func (e *Engine) follow(now time.Time, l *link, to *path, failed, lossy bool) {
	m := move{link: l, from: l.active, to: to, seenBy: SeenByPeer, began: now}
	e.observe(now, m.from)
	e.observe(now, to)
	if doubted, _ := m.from.Doubt(); !doubted.IsZero() {
		m.began = doubted
	}
	if failed {
		m.from.Fail(now)
	}
	if lossy && !m.from.monitor.lossy {
		m.from.monitor.lossy = true
		m.from.monitor.cleanRounds = 0
		m.from.monitor.testRounds = 0
		m.from.SetDegraded(now, true)
	}
	m.fault = m.from.fault()
	e.applyMove(now, m)
	if to.is(linkstate.Dead) {
		to.Suspect(now) // either the path has recovered, or this node will move the link again
	}
}
