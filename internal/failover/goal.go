package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/linkstate"
)

// A goal is a path that a link should move to although its own may work.
// The move waits for a proof from no earlier than due.
type goal struct {
	path *path
	due  time.Time
	// planned: a switch or a hold wants it, so it is no automatic move.
	planned bool
}

func (g goal) reached(now time.Time, l *link) bool {
	return g.path != nil && !now.Before(g.due) && l.provenSince(g.path, g.due)
}

// goal is the link's errand, or a way off a held port, or off a lossy path, or its failback.
func (e *Engine) goal(now time.Time, l *link) goal {
	if !l.told {
		return goal{} // the peer may have holds
	}
	if l.onErrand() {
		return l.errand
	}
	if barred := l.level(l.via); barred > free {
		at := slices.IndexFunc(l.order, func(p *path) bool { return l.level(p) < barred && !l.refuted(p) && !p.meter.crippled() })
		if at >= 0 && l.order[at].Shaky(now) {
			return goal{l.order[at], l.order[at].TrustedAt(), true}
		} else if at >= 0 {
			return goal{l.order[at], l.barsChanged, true}
		}
	}
	if l.paused() {
		return goal{}
	}
	if cleaner := l.cleanerPath(); cleaner != nil {
		_, since := l.via.Health()
		return goal{cleaner, since, false}
	}
	return e.failback(now, l)
}

// failback is the way home or, until that is open, the way off a last resort. Only the link's publisher decides on it.
func (e *Engine) failback(now time.Time, l *link) goal {
	if !e.settings.AutoFailback || !l.home.peer.follows || !l.onBackup() {
		return goal{}
	}
	if l.home.is(linkstate.Alive) && l.level(l.home) == free && l.home.vouchedFor(now) {
		return goal{l.home, latest(l.home.TrustedAt(), l.barsChanged), false}
	}
	if at := slices.IndexFunc(l.order, l.isFarBetter); at >= 0 && l.order[at].vouchedFor(now) {
		return goal{l.order[at], latest(l.order[at].TrustedAt(), l.since), false}
	}
	return goal{}
}

// isFarBetter reports whether the backup in use is a last resort beside another: it lacks RDMA, or is much slower and
// no hint prefers it.
func (l *link) isFarBetter(p *path) bool {
	if p == l.home || l.level(p) > free || l.losesRDMA(p) || l.refuted(p) {
		return false
	}
	if l.losesRDMA(l.via) {
		return true
	}
	isSlow := l.via.known().IsMuchSlower(p.known().Rate())
	return isSlow && slices.Index(l.preferred, p) < slices.Index(l.preferred, l.via)
}

// onErrand reports whether a switch has sent the link somewhere and no hold is in the way.
// One that is in the way may be the peer's, for the same switch, so the errand waits for it to go.
func (l *link) onErrand() bool {
	return l.errand.path != nil && l.level(l.errand.path) < max(l.level(l.via), softlyBarred)
}

func (e *Engine) dispatch(now, provenSince time.Time, l *link, to *path) {
	l.errand = goal{to, provenSince, true}
	l.checkErrand()
	e.wake(now, l.home.peer)
}

func (l *link) checkErrand() {
	if to := l.errand.path; to != nil && (to == l.via || to.is(linkstate.Dead) || l.refuted(to)) {
		l.errand = goal{}
	}
}

// settled reports whether both ends have the link where it will stay for now.
func (l *link) settled() bool {
	return !l.exists() || l.home.peer.quiet || !l.onErrand() && !l.disputed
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
			e.dispatch(now, now, e.links[id], e.paths[via])
		}
	}
	return func() bool {
		for len(links) > 0 && links[0].settled() {
			links = links[1:]
		}
		return len(links) == 0
	}
}
