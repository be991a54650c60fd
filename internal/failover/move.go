package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/linkstate"
)

// A pendingMove is a path that a link should move to although its own may work.
// The move waits for a proof from no earlier than due.
type pendingMove struct {
	path *path
	due  time.Time
	// planned: a switch or a hold wants it, so it is no automatic move.
	planned bool
}

func (g pendingMove) reached(now time.Time, l *link) bool {
	return g.path != nil && !now.Before(g.due) && l.provenSince(g.path, g.due)
}

// nextMove is the link's errand, or a way off a held port, or off a lossy path, or its failback.
func (e *Engine) nextMove(now time.Time, l *link) pendingMove {
	if !l.peerReported {
		return pendingMove{} // the peer may have holds
	}
	if l.hasPlannedMove() {
		return l.plannedMove
	}
	if barred := l.level(l.active); barred > free {
		at := slices.IndexFunc(l.order, func(p *path) bool { return l.level(p) < barred && !l.proofFailed(p) && !p.monitor.severe() })
		if at >= 0 && l.order[at].Shaky(now) {
			return pendingMove{l.order[at], l.order[at].TrustedAt(), true}
		} else if at >= 0 {
			return pendingMove{l.order[at], l.exclusionsChanged, true}
		}
	}
	if l.paused() {
		return pendingMove{}
	}
	if cleaner := l.cleanerPath(); cleaner != nil {
		_, since := l.active.Health()
		return pendingMove{cleaner, since, false}
	}
	return e.failback(now, l)
}

// failback is the way home or, until that is open, the way off a last resort. Only the link's publisher decides on it.
func (e *Engine) failback(now time.Time, l *link) pendingMove {
	if !e.settings.AutoFailback || !l.home.peer.weArePrimary || !l.onBackup() {
		return pendingMove{}
	}
	if l.home.is(linkstate.Alive) && l.level(l.home) == free && l.home.lossTestPassed(now) {
		return pendingMove{l.home, latest(l.home.TrustedAt(), l.exclusionsChanged), false}
	}
	if at := slices.IndexFunc(l.order, l.isFarBetter); at >= 0 && l.order[at].lossTestPassed(now) {
		return pendingMove{l.order[at], latest(l.order[at].TrustedAt(), l.since), false}
	}
	return pendingMove{}
}

// isFarBetter reports whether the backup in use is a last resort beside another: it lacks RDMA, or is much slower and
// no hint prefers it.
func (l *link) isFarBetter(p *path) bool {
	if p == l.home || l.level(p) > free || l.losesRDMA(p) || l.proofFailed(p) {
		return false
	}
	if l.losesRDMA(l.active) {
		return true
	}
	isSlow := l.active.known().IsMuchSlower(p.known().Rate())
	return isSlow && slices.Index(l.preferred, p) < slices.Index(l.preferred, l.active)
}

// hasPlannedMove reports whether a switch has sent the link somewhere and no hold is in the way.
// One that is in the way may be the peer's, for the same switch, so the errand waits for it to go.
func (l *link) hasPlannedMove() bool {
	return l.plannedMove.path != nil && l.level(l.plannedMove.path) < max(l.level(l.active), groupHold)
}

func (e *Engine) planMove(now, provenSince time.Time, l *link, to *path) {
	l.plannedMove = pendingMove{to, provenSince, true}
	l.checkPlannedMove()
	e.wake(now, l.home.peer)
}

func (l *link) checkPlannedMove() {
	if to := l.plannedMove.path; to != nil && (to == l.active || to.is(linkstate.Dead) || l.proofFailed(to)) {
		l.plannedMove = pendingMove{}
	}
}

// settled reports whether both ends have the link where it will stay for now.
func (l *link) settled() bool {
	return !l.exists() || l.home.peer.isUnresponsive() || !l.hasPlannedMove() && !l.unacked
}

// Restore sends links back to the paths that they had before a switch, each once that path is
// proven afresh. The function that it returns reports whether all have gone as far as they can.
func (e *Engine) Restore(now time.Time, reserved []commands.ReservedLink) (settled func() bool) {
	var links []*link
	for _, r := range reserved {
		id, known := e.view.FindLink(r.Local, r.Remote)
		via, ok := e.view.FindPath(r.ViaLocal, r.ViaRemote)
		if known && ok && e.paths[via].peer == e.links[id].home.peer {
			links = append(links, e.links[id])
			e.planMove(now, now, e.links[id], e.paths[via])
		}
	}
	return func() bool {
		for len(links) > 0 && links[0].settled() {
			links = links[1:]
		}
		return len(links) == 0
	}
}
