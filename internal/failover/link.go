package failover

import (
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// strandAfter is how long a link stays on a dead path, hoping for a proof or for a peer
// that has only stalled, before it is declared down and left to the kernel's routing.
const strandAfter = 250 * time.Millisecond

type link struct {
	home, via *path
	// standby is the first proven path in the link's order, or nil.
	standby    *path
	generation uint64
	// failedOver: the last move was forced by a dead path.
	failedOver bool
	// disputed: the peer has yet to show that it has the link on the same path.
	disputed bool
	stranded bool
	since    time.Time

	preferred []*path // by configuration
	published []*path // by the end with the lower name
	order     []*path // where the link would go now, best first
	proofs    []*proof

	inquest inquest

	course  cluster.Course // as last handed out
	exposed bool           // as last counted
}

// A move is one change of path, as the log needs it.
type move struct {
	link     *link
	from, to *path
	fault    fault // zero for a failback
	seenBy   string
	began    time.Time
	rescue   bool // the link had no path
}

// adopt takes over a link that an earlier daemon steered, to a peer that had said hello to it.
func (l *link) adopt(via *path) {
	l.via, l.home.wired, via.wired, l.home.peer.present = via, true, true, true
	if via != l.home {
		l.generation = 1 // outranks a peer that has rebooted and knows nothing
	}
}

func (l *link) exists() bool { return l.home.wired && l.home.peer.present }

func (l *link) protected() bool {
	return l.exists() && l.standby != nil && !l.via.is(linkstate.Dead) && !l.home.peer.quiet
}

func (e *Engine) stepLink(now time.Time, l *link) {
	if l.exists() {
		l.rank(now)
		if to := e.choose(now, l); to != nil {
			e.decide(now, l, to)
			l.rank(now)
		}
		e.prove(now, l)
		e.checkStranded(now, l)
		l.publish(now)
	}
	if course := l.wantedCourse(); course != l.course {
		l.course = course
		e.work.Steerings = append(e.work.Steerings, Steering{l.home.id, course})
	}
	e.news.noteProtection(now, l)
}

// choose returns the path that a link should move to now, or nil.
func (e *Engine) choose(now time.Time, l *link) *path {
	if !l.via.usable() {
		return l.firstRefuge(func(*path) bool { return true })
	}
	if doubted, _ := l.via.Doubt(); !doubted.IsZero() {
		return l.escapeSilence(now, doubted)
	}
	l.inquest = inquest{}
	if due, ok := e.failbackDue(l); ok && !now.Before(due) && l.provenSince(l.home, due) {
		return l.home
	}
	return nil
}

// firstRefuge returns the best path that the link may flee to and that passes a further test.
func (l *link) firstRefuge(test func(*path) bool) *path {
	for _, p := range l.order {
		// A stranded link's packets are on its home path already.
		if (l.proven(p) || l.stranded && p == l.home) && test(p) {
			return p
		}
	}
	return nil
}

// failbackDue says when the link may go home. Only its publisher decides that.
func (e *Engine) failbackDue(l *link) (time.Time, bool) {
	return l.home.TrustedAt(), e.settings.AutoFailback && l.home.peer.follows && l.via != l.home && l.home.is(linkstate.Alive)
}

// decide makes a move of this node's own choosing, and tells the peer.
func (e *Engine) decide(now time.Time, l *link, to *path) {
	m := move{link: l, from: l.via, to: to, fault: l.via.fault(), seenBy: api.SeenByProbes}
	m.began, _ = l.via.Doubt()
	switch {
	case !l.via.local.up():
		m.seenBy = api.SeenByNetlink
	case !l.via.remote.up():
		m.seenBy = api.SeenByPeer
	}
	l.generation, l.disputed = l.generation+1, true
	e.shift(now, m)
	l.home.peer.tellSoon(now)
}

func (e *Engine) shift(now time.Time, m move) {
	l := m.link
	m.rescue = l.stranded
	l.via, l.failedOver, l.inquest, l.since = m.to, m.fault != fault{}, inquest{}, now
	if l.failedOver {
		// The fault may have taken this path too, and TCP will send nothing that shows it for a while.
		m.to.Suspect(now)
	}
	e.moves++
	e.moved = append(e.moved, m)
}

func (e *Engine) checkStranded(now time.Time, l *link) {
	health, since := l.via.Health()
	stranded := health == linkstate.Dead
	if deadline := latest(since, l.since).Add(strandAfter); stranded && !l.stranded && now.Before(deadline) {
		l.home.peer.wakeBy(deadline)
		return
	}
	if stranded != l.stranded {
		l.stranded, l.since = stranded, now
		e.news.noteStranding(now, l)
	}
}

func (l *link) wantedCourse() cluster.Course {
	if !l.exists() {
		return cluster.Unsteered
	}
	course := cluster.Course{Via: l.via.id, Standby: idOf(l.standby)}
	if l.stranded {
		course = cluster.Unsteered
	}
	// With its home port down the kernel has no route to the peer, and even
	// a loose reverse-path filter would then drop the proofs that the link needs.
	if course.Standby == cluster.None && !l.home.local.up() && l.via.is(linkstate.Dead) && len(l.order) > 0 {
		course.Standby = l.order[0].id
	}
	return course
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
