package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// confirmLeave records that the peer has heard this node's goodbye. A passive peer stays passive.
func (p *peer) confirmLeave(now time.Time) {
	if p.isPresent() {
		p.enter(now, PeerAbsent)
		return
	}
	p.since = now
	p.resetLinks(now)
}

// RevertAll drops this node's holds and sends every link home. The returned function reports whether every link has
// settled.
func (e *Engine) RevertAll(now time.Time) (settled func() bool) {
	e.SetHolds(now, nil)
	for _, l := range e.links {
		if l.exists() {
			e.planMove(now, now, l, l.home)
		}
	}
	return func() bool { return !slices.ContainsFunc(e.links, func(l *link) bool { return !l.settled() }) }
}

// LinksOnBackup explains each link that is away from home and would suffer without nicd. Before RevertAll, those are
// the links that could not come home. After RevertAll, every link that is still away counts.
func (e *Engine) LinksOnBackup(afterRevert bool) (reasons []Fault) {
	for _, l := range e.links {
		switch f := l.home.fault(); {
		case !l.exists() || l.hasNoPath() || !l.onBackup() && !l.unacked:
		case f.Cause != NoCause:
			reasons = append(reasons, f)
		case l.theirs.on(l.home) > free:
			reasons = append(reasons, e.heldFault(l.home, l.theirs))
		case afterRevert || !l.home.peer.can().followMoves:
			reasons = append(reasons, l.home.peer.faultOf(StaysAway))
		}
	}
	return reasons
}

// isReachable reports whether the peer's daemon answers, and some path to the peer is alive.
func (p *peer) isReachable() bool {
	isAlive := func(path *path) bool { return path.is(linkstate.Alive) }
	return p.state == PeerPresent && slices.ContainsFunc(p.paths, isAlive)
}

// AnnounceLeave tells the peers that this node is leaving. The returned function reports whether every peer that can be
// reached has confirmed.
func (e *Engine) AnnounceLeave(now time.Time) (heard func() bool) {
	e.settings.Role = wire.Leaving
	for _, p := range e.peers {
		p.triggerUpdate(now)
		e.wake(now, p)
	}
	return func() bool {
		return !slices.ContainsFunc(e.peers, (*peer).isReachable)
	}
}
