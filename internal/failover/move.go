package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/linkstate"
)

// A pendingMove is a move that a link should make although its active path may work. The move waits until due, and for
// a proof that passed no earlier than due.
type pendingMove struct {
	path *path
	due  time.Time
	// planned says that a switch or a hold wants the move, which is then not an automatic one.
	planned bool
}

func (m pendingMove) isReady(now time.Time, l *link) bool {
	return m.path != nil && !now.Before(m.due) && l.provenSince(m.path, m.due)
}

// nextMove returns the first of these that applies: the link's planned move, a move off a held port, a move off a lossy
// path, a failback.
func (e *Engine) nextMove(now time.Time, l *link) pendingMove {
	if !l.peerReported {
		return pendingMove{} // the peer may have holds
	}
	if l.hasPlannedMove() {
		return l.plannedMove
	}
	if held := l.level(l.active); held > free {
		isLessHeld := func(p *path) bool { return l.level(p) < held && !l.proofFailed(p) && !p.monitor.severe() }
		if at := slices.IndexFunc(l.order, isLessHeld); at >= 0 {
			to := l.order[at]
			if to.InHoldDown(now) {
				return pendingMove{to, to.TrustedAt(), true}
			}
			return pendingMove{to, l.exclusionsChanged, true}
		}
	}
	if l.paused() {
		return pendingMove{}
	}
	if cleaner := l.seekCleanerPath(); cleaner != nil {
		_, since := l.active.Health()
		return pendingMove{cleaner, since, false}
	}
	return e.failback(now, l)
}

// failback returns the move home or, until the home path is fit, a move off a backup that lacks RDMA or is much
// slower. Only the primary decides on a failback. The loss test is what keeps a link from returning to a lossy path.
func (e *Engine) failback(now time.Time, l *link) pendingMove {
	if !e.settings.AutoFailback || !l.home.peer.weArePrimary || !l.onBackup() {
		return pendingMove{}
	}
	if l.home.is(linkstate.Alive) && l.level(l.home) == free && l.home.requireLossTest(now) {
		return pendingMove{l.home, latest(l.home.TrustedAt(), l.exclusionsChanged), false}
	}
	if at := slices.IndexFunc(l.order, l.isFarBetter); at >= 0 && l.order[at].requireLossTest(now) {
		return pendingMove{l.order[at], latest(l.order[at].TrustedAt(), l.since), false}
	}
	return pendingMove{}
}

// isFarBetter reports whether the link should leave its backup for p: the backup lacks RDMA, or is
// much slower and no hint prefers it.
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

// hasPlannedMove reports whether the link has a planned move that no hold blocks. A blocked move is kept, since the
// hold may be one that the peer is about to lift in the same switch.
func (l *link) hasPlannedMove() bool {
	return l.plannedMove.path != nil && l.level(l.plannedMove.path) < max(l.level(l.active), groupHold)
}

// planMove sends a link to a path, once the path has a proof from provenSince or later.
func (e *Engine) planMove(now, provenSince time.Time, l *link, to *path) {
	l.plannedMove = pendingMove{to, provenSince, true}
	l.checkPlannedMove()
	e.wake(now, l.home.peer)
}

// checkPlannedMove drops a planned move that is complete, or whose path has failed.
func (l *link) checkPlannedMove() {
	if to := l.plannedMove.path; to != nil && (to == l.active || to.is(linkstate.Dead) || l.proofFailed(to)) {
		l.plannedMove = pendingMove{}
	}
}

// settled reports whether the link has no move left to make, or to agree with the peer.
func (l *link) settled() bool {
	return !l.exists() || !l.home.peer.can().followMoves || !l.hasPlannedMove() && !l.unacked
}

// Restore sends links back to the paths that they had before a switch, each once its path is proven afresh. The
// returned function reports whether every link has settled.
func (e *Engine) Restore(now time.Time, reserved []commands.ReservedLink) (settled func() bool) {
	var links []*link
	for _, r := range reserved {
		id, known := e.view.FindLink(r.Local, r.Remote)
		previous, ok := e.view.FindPath(r.ViaLocal, r.ViaRemote)
		if known && ok && e.paths[previous].peer == e.links[id].home.peer {
			links = append(links, e.links[id])
			e.planMove(now, now, e.links[id], e.paths[previous])
		}
	}
	return func() bool {
		for len(links) > 0 && links[0].settled() {
			links = links[1:]
		}
		return len(links) == 0
	}
}
