package failover

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/linkstate"
)

// Reconnected reports that a peer's daemon is a new one, which has dropped whatever was sent before.
func (e *Engine) Reconnected(now time.Time, id int) {
	p := e.peers[id]
	// Connections that were opened while its daemon was away have yet to be tuned.
	for _, l := range p.links {
		l.peering.sent = false
	}
	if slices.ContainsFunc(p.links, (*link).onBackup) {
		p.triggerUpdate(now) // after a reboot it sends by the home path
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
	e.disown(now, p, state)
	switch {
	case state.Role == wire.Leaving || state.Role == wire.Observing && e.settings.Role != wire.Observing:
		e.peerPassive(now, p, state)
		return
	case e.settings.Role == wire.Leaving:
		if len(state.Links) == 0 { // it has heard the goodbye
			p.confirmLeave(now)
		}
		return
	}
	e.peerUp(now, p, state.Hello)
	p.pausedThere = state.Paused
	e.receiveDecodings(p, state)
	for _, theirs := range state.Links {
		if e.settings.Role == wire.Steering {
			e.reconcile(now, p, theirs)
		}
	}
	for _, l := range p.links {
		if e.settings.Role == wire.Observing { // the peer will never speak of its links
			l.peerReported, l.unacked = true, false
		}
	}
	p.unanswered = 0
	p.owesState = p.owesState || state.WantsReply
	e.scheduleAfterState(now, p)
}

// scheduleAfterState decides when to ask the peer again.
// A large state comes in parts, so this looks at all the links and not just those of the message.
func (e *Engine) scheduleAfterState(now time.Time, p *peer) {
	switch {
	case slices.ContainsFunc(p.links, func(l *link) bool { return l.unacked && l.movedFor == deadPath }):
		p.urgent = true
		p.helloBy(now.Add(backoff(firstUpdateWait, p.tries, e.intervals.hello)))
	case slices.ContainsFunc(p.links, func(l *link) bool { return l.unacked || e.awaitsLabel(l) }):
		p.helloBy(now.Add(backoff(firstHelloWait, p.tries, e.intervals.hello)))
	case p.askDue.IsZero() || p.askDue.After(now): // otherwise there is news that the peer has not been sent yet
		p.askDue, p.helloDue, p.urgent, p.tries = schedule.Forever, now.Add(e.intervals.hello), false, 0
	}
}

func (e *Engine) receivePorts(now time.Time, p *peer, state *wire.State) {
	for _, remote := range p.ports {
		before, wasKnown := remote.State, remote.MTU != 0
		remote.State, remote.listed = linkstate.PortUp, false
		if at := slices.IndexFunc(state.Down, func(d wire.DownPort) bool { return d.Address == remote.config.Address }); at >= 0 {
			remote.State, remote.listed = state.Down[at].State, true
		}
		if at := slices.IndexFunc(state.Up, func(u wire.UpPort) bool { return u.Address == remote.config.Address }); at >= 0 {
			up := state.Up[at]
			remote.MAC = up.MAC
			remote.Cable = int(up.Cable)
			remote.rdma = up.RDMA
			remote.MTU, remote.healthyPaths, remote.listed = int(up.MTU), int(up.Healthy), true
			remote.Megabits, remote.NUMA, remote.queue.Grade = int(up.Megabits), int(up.NUMA), up.Queue
		}
		if remote.State == before {
			continue
		}
		if wasKnown { // otherwise it may have been down for long
			remote.since = now
		}
		for _, path := range p.paths {
			if path.remote == remote {
				e.retry(now, path)
			}
		}
	}
}

// reconcile follows the peer if its word on a link outranks this node's:
// the higher generation wins, and the publisher wins a tie.
func (e *Engine) reconcile(now time.Time, p *peer, theirs wire.Link) {
	home, via := e.findPath(p, theirs.Home), e.findPath(p, theirs.Via)
	if home == nil || via == nil {
		return // the nodes' files differ, and repeating cannot mend that
	}
	l := home.link
	home.confirmed, via.confirmed = true, true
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
		if via != l.active {
			news := theirs.Generation > l.generation
			e.follow(now, l, via, theirs.Failed && news, theirs.Lossy && news)
		}
		l.generation = theirs.Generation
	}
	l.unacked = theirs.Generation != l.generation || via != l.active
}

func (e *Engine) follow(now time.Time, l *link, to *path, failed, lossy bool) {
	m := move{link: l, from: l.active, to: to, seenBy: api.SeenByPeer, began: now}
	e.observe(now, m.from)
	e.observe(now, to)
	if doubted, _ := m.from.Doubt(); !doubted.IsZero() {
		m.began = doubted
	}
	if failed {
		m.from.Fail(now)
	}
	if lossy && !m.from.monitor.lossy {
		m.from.monitor.lossy, m.from.monitor.cleanRounds, m.from.monitor.testRounds = true, 0, 0
		m.from.Relapse(now, true)
	}
	m.fault = m.from.fault()
	e.shift(now, m)
	if to.is(linkstate.Dead) {
		to.Suspect(now) // the peer knows better, or will be told otherwise
	}
}
