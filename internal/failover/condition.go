package failover

import (
	"time"

	"github.com/nicd/nicd/linkstate"
)

const (
	// noPathAfter is how long a link stays on a dead path before it is declared down and left to the kernel's routing.
	// The wait gives a proof time to pass, and a stalled peer time to resume.
	noPathAfter = 250 * time.Millisecond
	// yieldAfter is how long a link may stay on a held port before the hold is reported to have yielded.
	yieldAfter = 500 * time.Millisecond
)

// A linkCondition says whether a link has a path that it may use. Only Engine.setCondition changes the condition,
// except that a link starts again as up when its peer ceases to be present or the ownership of its ports changes.
//
//	      on a held port for 500 ms
//	 up -----------------------------> yielded
//	| ^ <-----------------------------    |
//	| |       off the held port           |
//	| |                                   |
//	| +-- the active path works --+       |
//	|                             |       |
//	+---- dead for 250 ms ----> noPath <--+ dead for 250 ms
//
// An active path that is banned, or unknown to the peer, counts as dead.
type linkCondition uint8

const (
	// linkUp: the link is on its home path or on a backup.
	linkUp linkCondition = iota
	// linkYielded: the link stays on a held port, for want of another path.
	linkYielded
	// linkNoPath: the link is down, and left to the kernel's routing.
	linkNoPath
)

func (l *link) hasNoPath() bool { return l.condition == linkNoPath }

// setCondition changes a link's condition, and raises the event that the change calls for.
func (e *Engine) setCondition(now time.Time, l *link, next linkCondition) {
	before := l.condition
	if next == before {
		return
	}
	l.condition = next
	switch {
	case next == linkNoPath || before == linkNoPath:
		l.since = now
		e.events.noteNoPath(now, l)
	case next == linkYielded:
		e.events.noteYield(now, l, e.heldFault(l.active, l.ours, l.theirs))
	}
}

// checkNoPath takes a link into and out of linkNoPath.
func (e *Engine) checkNoPath(now time.Time, l *link) {
	health, since := l.active.Health()
	isUnusable := health == linkstate.Dead || l.active.unknownToPeer || l.isBannedFrom(l.active)
	deadline := latest(since, l.since).Add(noPathAfter)
	switch {
	case isUnusable == l.hasNoPath():
	case !isUnusable:
		e.setCondition(now, l, linkUp)
	case now.Before(deadline):
		l.home.peer.wakeBy(deadline)
	case l.awaitsLastRound():
		// Local repair may be using the control path, and would stop if the link's forwarding were withdrawn.
	default:
		e.setCondition(now, l, linkNoPath)
	}
}

// awaitsLastRound reports whether another path has answered, and the link will move if its own misses one more round.
func (l *link) awaitsLastRound() bool {
	return l.corroboration.control != nil && l.active.usable() && !l.paused() && !l.isBannedFrom(l.active)
}

// checkYield takes a link into and out of linkYielded.
func (e *Engine) checkYield(now time.Time, l *link) {
	deadline := latest(l.exclusionsChanged, l.home.peer.since).Add(yieldAfter)
	switch {
	case l.hasNoPath():
	case l.level(l.active) == free:
		e.setCondition(now, l, linkUp)
	case l.condition == linkUp && now.Before(deadline):
		l.home.peer.wakeBy(deadline)
	default:
		e.setCondition(now, l, linkYielded)
	}
}
