package failover

import (
	"cmp"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/linkstate"
)

// Whatever the cause, a node moves a link by itself at most moveBurst times at once, and then once in each moveCost.
const (
	moveBurst = 10
	moveCost  = 500 * time.Millisecond
)

type link struct {
	home, active *path
	// standby is the first proven path in the link's order, or nil.
	standby *path
	// adoptedStandby is the one that an earlier daemon proved. It serves until this engine has a standby of its own,
	// but does not make the link protected.
	adoptedStandby *path
	generation     uint64
	movedFor       moveCause // of the latest move
	// testing says that the link's active path has loss, and that its backups are being tested for a cleaner one.
	testing bool
	// unacked: the peer has yet to show that it has the link on the same path.
	unacked   bool
	condition linkCondition
	since     time.Time

	published []*path // by the end with the lower name
	order     []*path // where the link would go now, best first
	proofs    []*proof

	corroboration corroboration

	// peerReported: the peer has given its side of the link since this daemon started.
	peerReported      bool
	theirs            exclusions
	theirHints        []wire.Hint
	exclusionsChanged time.Time
	plannedMove       pendingMove
	activeDue         time.Time

	persistent
}

// persistent is the part of a link that outlives its peer's daemon.
type persistent struct {
	id          cluster.LinkID
	preferred   []*path // by policy, its home first
	ourHints    []wire.Hint
	ours        exclusions
	linkPlans   []*linkPlan
	activeUsers int
	// movesSpentUntil is up to when the budget for automatic moves is spent.
	movesSpentUntil time.Time
	peering         peering

	reported    Report             // as last handed out
	forwarding  cluster.Forwarding // as last handed out
	alternates  cluster.Alternates // as last handed out
	unprotected bool               // as last counted
	// forwardingStale has the forwarding and the alternates handed out even if they are unchanged.
	forwardingStale bool
}

// A moveCause is the kind of fault that forced a move.
type moveCause uint8

const (
	noFault moveCause = iota
	deadPath
	lossyPath
)

func causeOf(f fault) moveCause {
	switch {
	case f.code == api.CodeLossy:
		return lossyPath
	case f != fault{}:
		return deadPath
	default:
		return noFault
	}
}

// A move is one change of path, as the log needs it.
type move struct {
	link      *link
	from, to  *path
	fault     fault // zero for a failback
	seenBy    string
	began     time.Time
	recovered bool // the link had no path
	planned   bool
}

func (l *link) exists() bool {
	return l.home.confirmed && !l.home.unknownToPeer && !l.home.removed && l.home.peer.isPresent()
}

func (l *link) onBackup() bool { return l.active != l.home }

func (l *link) protected() bool {
	if !l.exists() || l.paused() || l.home.peer.isUnresponsive() || l.active.is(linkstate.Dead) || l.isBannedFrom(l.active) {
		return false
	}
	return l.standby != nil && !l.leavesRuntimeNoPath(l.standby) && l.outlivesEitherPort()
}

func localEnd(p *path) *port  { return p.local }
func remoteEnd(p *path) *port { return p.remote }

// outlivesEitherPort matters where a standby may share a cable with the path in use: on a flat fabric, and with stacked
// devices. An end that may use only one port is not held against the link.
func (l *link) outlivesEitherPort() bool {
	isSpared := func(end func(*path) *port) bool {
		avoids := func(p *path) bool { return !end(p).sharesCable(end(l.active)) }
		return avoids(l.standby) || l.otherPort(end) == nil ||
			slices.ContainsFunc(l.order, func(p *path) bool { return avoids(p) && l.proven(p) })
	}
	return isSpared(localEnd) && isSpared(remoteEnd)
}

// otherPort returns a port that the link may use at one end, besides the one in use. It prefers one on another cable.
func (l *link) otherPort(end func(*path) *port) (other *port) {
	for _, p := range l.preferred {
		if !end(p).sharesCable(end(l.active)) {
			return end(p)
		}
		if end(p) != end(l.active) {
			other = end(p)
		}
	}
	return other
}

func (e *Engine) stepLink(now time.Time, l *link) {
	e.updatePeering(l)
	if l.exists() {
		l.rank(now)
		l.checkPlannedMove()
		pendingMove := e.nextMove(now, l)
		to := l.choose(now, pendingMove)
		isPlanned := pendingMove.planned && to == pendingMove.path
		mustWait := to != nil && !isPlanned && !l.takeMove(now)
		if to != nil && !mustWait {
			e.decide(now, l, to)
			l.rank(now)
			l.home.peer.wakeBy(now) // its next proofs can wait until every peer has had its notice
		} else {
			e.prove(now, l, pendingMove)
		}
		l.reviewAdoptedStandby()
		if !mustWait {
			e.checkNoPath(now, l)
		}
		e.checkYield(now, l)
		e.watchActive(now, l)
		l.publish(now)
	} else {
		e.advancePlans(now, l)
	}
	if report := l.report(); report != l.reported {
		l.reported = report
		e.work.Reports = append(e.work.Reports, report)
	}
	if alternates := l.wantedAlternates(); alternates != l.alternates || l.forwardingStale {
		l.alternates = alternates
		e.work.Alternates = append(e.work.Alternates, AlternatesUpdate{l.id, alternates})
	}
	if forwarding := l.wantedForwarding(); forwarding != l.forwarding || l.forwardingStale {
		l.forwardingStale = false
		l.forwarding = forwarding
		e.work.Updates = append(e.work.Updates, ForwardingUpdate{l.id, forwarding})
	}
	e.events.noteProtection(now, l)
}

// takeMove charges an automatic move to the link's budget, or reports that it must wait. Local repair carries the
// traffic meanwhile. A link whose path works may spend only half, so that a failback never delays a failover.
func (l *link) takeMove(now time.Time) bool {
	burst := moveBurst
	if l.active.usable() && !l.active.is(linkstate.Dead) {
		burst /= 2
	}
	spentUntil := latest(l.movesSpentUntil, now).Add(moveCost)
	if allowedAt := spentUntil.Add(-time.Duration(burst) * moveCost); now.Before(allowedAt) {
		l.home.peer.wakeBy(allowedAt)
		return false
	}
	l.movesSpentUntil = spentUntil
	return true
}

// choose returns the path that a link should move to now, or nil.
func (l *link) choose(now time.Time, pendingMove pendingMove) *path {
	switch doubted, _ := l.active.Doubt(); {
	case pendingMove.planned && pendingMove.reached(now, l):
		return pendingMove.path
	case l.paused():
		return l.firstTarget(func(p *path) bool { return l.hasNoPath() && p == l.home }) // where its packets are already
	case !l.active.usable() || l.isBannedFrom(l.active):
		return cmp.Or(l.firstTarget(func(*path) bool { return true }), l.adoptedTarget())
	case l.active.monitor.lossy && pendingMove.reached(now, l): // such a path is often in doubt
		return pendingMove.path
	case !doubted.IsZero():
		return l.failoverTarget(now, doubted)
	}
	l.corroboration = corroboration{}
	if pendingMove.reached(now, l) {
		return pendingMove.path
	}
	return nil
}

// firstTarget returns the best path that the link may flee to and that passes a further test.
func (l *link) firstTarget(test func(*path) bool) *path {
	for _, p := range l.order {
		// A stranded link's packets are on its home path already.
		if (l.proven(p) || p == l.adoptedStandby || l.hasNoPath() && p == l.home) && test(p) {
			return p
		}
	}
	return nil
}

// decide makes a move of this node's own choosing, and tells the peer.
func (e *Engine) decide(now time.Time, l *link, to *path) {
	m := move{link: l, from: l.active, to: to, fault: l.active.fault(), seenBy: api.SeenByProbes}
	m.began, _ = l.active.Doubt()
	if m.fault.code == api.CodeLossy {
		_, m.began = l.active.Health()
	}
	switch {
	case !l.active.local.up():
		m.seenBy, m.began = api.SeenByNetlink, schedule.Earliest(m.began, latest(l.active.local.since, l.since))
	case !l.active.remote.up():
		m.seenBy = api.SeenByPeer
	}
	l.generation, l.unacked = l.generation+1, true
	e.shift(now, m)
	if l.movedFor != noFault {
		l.home.peer.triggerUpdate(now)
		l.home.peer.unannounced = append(l.home.peer.unannounced, l)
	} else {
		l.home.peer.scheduleUpdate(now)
	}
}

func (e *Engine) shift(now time.Time, m move) {
	l := m.link
	m.recovered = l.hasNoPath()
	m.planned = m.to == l.plannedMove.path || l.level(m.from) > l.level(m.to)
	l.active = m.to
	l.since = now
	l.movedFor = causeOf(m.fault)
	l.plannedMove = pendingMove{}
	l.corroboration = corroboration{}
	l.testing = false
	if !m.planned {
		m.from.needsLossTest = true
		m.from.monitor.doubt()
	}
	if l.movedFor == deadPath {
		// The fault may have taken this path too, and TCP will send nothing that shows it for a while.
		m.to.Suspect(now)
	}
	e.moves++
	e.moved = append(e.moved, m)
}

func (l *link) wantedForwarding() cluster.Forwarding {
	if !l.exists() {
		return cluster.Unsteered
	}
	forwarding := cluster.Forwarding{Active: l.active.id, Standby: idOf(l.standbyInForce())}
	if l.hasNoPath() {
		forwarding = cluster.Unsteered
	}
	// The kernel would turn to a standby by itself. Only a switch's proofs need one, for the reason below.
	if l.paused() {
		forwarding.Standby = cluster.NoPath
		if len(l.linkPlans) == 0 {
			return forwarding
		}
	}
	// With its home port down the kernel has no route to the peer, and even
	// a loose reverse-path filter would then drop the proofs that the link needs.
	if forwarding.Standby == cluster.NoPath && !l.home.local.up() && l.active.is(linkstate.Dead) && len(l.order) > 0 {
		forwarding.Standby = l.order[0].id
	}
	return forwarding
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
