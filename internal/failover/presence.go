package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// peerPassive handles a state message from a peer that is only observing, or is leaving.
func (e *Engine) peerPassive(now time.Time, p *peer, state *wire.State) {
	next, event := peerObserving, api.EventPeerObserving
	if state.Role == wire.Leaving {
		next, event = peerLeft, api.EventPeerLeft
	}
	if p.state != next {
		e.events.notePeer(now, event, p)
	}
	p.enter(now, next)
	p.forgetPeerings()
	p.hello = state.Hello
	p.keyMismatch = false
	p.unanswered = 0
	p.owesState = p.owesState || state.WantsReply
	p.askDue = now.Add(e.intervals.absentHello)
	p.urgent = false
	p.tries = eagerHellos
}

// confirmLeave records that the peer has heard this node's goodbye. A passive peer stays passive.
func (p *peer) confirmLeave(now time.Time) {
	if p.isPresent() {
		p.enter(now, peerAbsent)
		return
	}
	p.since = now
	p.resetLinks(now)
}

// RevertAll sends every link home, and drops this node's holds to let them go. The function
// that it returns reports whether they have all gone as far as they can.
func (e *Engine) RevertAll(now time.Time) (settled func() bool) {
	e.SetHolds(now, nil)
	for _, l := range e.links {
		if l.exists() {
			e.planMove(now, now, l, l.home)
		}
	}
	return func() bool { return !slices.ContainsFunc(e.links, func(l *link) bool { return !l.settled() }) }
}

// LinksOnBackup explains each link that is away from home and would suffer without nicd.
// Before RevertAll that is those which could not come home, and after it, all.
func (e *Engine) LinksOnBackup(called bool) (reasons []string) {
	for _, l := range e.links {
		switch f := l.home.fault(); {
		case !l.exists() || l.hasNoPath() || !l.onBackup() && !l.unacked:
		case f != fault{}:
			reasons = append(reasons, f.String())
		case l.theirs.on(l.home) > free:
			reasons = append(reasons, e.heldFault(l.home, l.theirs).String())
		case called || l.home.peer.isUnresponsive():
			reasons = append(reasons, "nicd on "+l.home.peer.name+" does not bring its end home")
		}
	}
	return distinct(reasons)
}

// AnnounceLeave tells the peers that this node is leaving. The function that it returns reports whether all that can hear it have.
func (e *Engine) AnnounceLeave(now time.Time) (heard func() bool) {
	e.settings.Role = wire.Leaving
	for _, p := range e.peers {
		p.triggerUpdate(now)
		e.wake(now, p)
	}
	return func() bool {
		return !slices.ContainsFunc(e.peers, func(p *peer) bool {
			return p.state == peerPresent && slices.ContainsFunc(p.paths, func(path *path) bool { return path.is(linkstate.Alive) })
		})
	}
}
