package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// peerPassive handles a peer that is only observing, or is leaving. It is answered, but counts as absent.
func (e *Engine) peerPassive(now time.Time, p *peer, state *wire.State) {
	if p.role != state.Role {
		p.role, p.since = state.Role, now
		e.events.notePeer(now, map[wire.Role]api.EventType{wire.Observing: api.EventPeerObserving, wire.Leaving: api.EventPeerLeft}[state.Role], p)
	}
	if p.present {
		p.becomeAbsent(now)
	}
	p.forgetPeerings()
	p.hello, p.keyMismatch, p.unanswered = state.Hello, false, 0
	p.owesState = p.owesState || state.WantsReply
	p.askDue, p.urgent, p.tries = now.Add(e.intervals.absentHello), false, eagerHellos
}

func (p *peer) becomeAbsent(now time.Time) {
	p.present, p.unresponsive, p.pausedThere, p.since, p.hintsChanged = false, false, false, now, p.hinted
	p.forgetPeerings()
	for _, l := range p.links {
		*l = link{home: l.home, active: l.home, since: now, persistent: l.persistent}
	}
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
		case !l.exists() || l.noPath || !l.onBackup() && !l.unacked:
		case f != fault{}:
			reasons = append(reasons, f.String())
		case l.theirs.on(l.home) > free:
			reasons = append(reasons, e.heldFault(l.home, l.theirs).String())
		case called || l.home.peer.unresponsive:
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
			return p.present && !p.unresponsive && slices.ContainsFunc(p.paths, func(path *path) bool { return path.is(linkstate.Alive) })
		})
	}
}
