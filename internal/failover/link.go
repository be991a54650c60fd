package failover

import (
	"cmp"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/linkstate"
)

// Whatever the cause, a node makes at most moveBurst automatic moves of a link at once, and then one in each moveCost.
const (
	moveBurst = 10
	moveCost  = 500 * time.Millisecond
)

// A link is all the traffic between a local port and one port of a peer. The link uses one path at a time.
type link struct {
	home, active *path
	// standby is the first proven path in the link's order, or nil.
	standby *path
	// adoptedStandby is the standby that an earlier daemon proved. That path serves until this engine has a standby of
	// its own, but does not make the link protected.
	adoptedStandby *path
	// generation rises with each move. Where the two ends disagree, the higher generation wins.
	generation uint64
	movedFor   moveCause // of the latest move
	// testing says that the link's active path has loss, and that its backups are being tested for a cleaner one.
	testing bool
	// unacked says that the peer has yet to show that it has the link on the same path.
	unacked   bool
	condition linkCondition
	since     time.Time

	published []*path // the standbys that the primary has named
	order     []*path // where the link would go now, best first
	proofs    []*proof

	corroboration corroboration

	// peerReported says that the peer has given its side of the link since this daemon started.
	peerReported      bool
	theirs            exclusions // from the peer's holds
	theirHints        []wire.Hint
	exclusionsChanged time.Time
	plannedMove       pendingMove
	activeDue         time.Time // of the next fast probe, while a runtime marks the link active

	persistent
}

// persistent is the part of a link that is kept when the link is reset, as when its peer becomes absent.
type persistent struct {
	id        cluster.LinkID
	preferred []*path // in the policy's order, with the home path first
	ourHints  []wire.Hint
	ours      exclusions // from this node's holds
	linkPlans []*linkPlan
	// activeUsers counts the link's active marks. Of those, runtimeUsers counts the ones from SetActive.
	activeUsers, runtimeUsers int
	// movesSpentUntil is the time up to which the budget for automatic moves is spent.
	movesSpentUntil time.Time
	peering         peering

	reported    Report             // as last handed out
	forwarding  cluster.Forwarding // as last handed out
	alternates  cluster.Alternates // as last handed out
	unprotected bool               // as last counted
	// countedProving says that the greeter's count includes the link.
	countedProving bool
	// forwardingStale makes the next step hand out the forwarding and the alternates, changed or not.
	forwardingStale bool
}

// A moveCause is the kind of fault that forced a move, as the peer is told of it. On deadPath, the peer declares the
// old path dead too, so a Cause that leaves a path alive needs its own case in causeOf.
type moveCause uint8

const (
	noFault moveCause = iota
	deadPath
	lossyPath
)

func causeOf(f Fault) moveCause {
	switch {
	case f.Cause.isLoss():
		return lossyPath
	case f.Cause != NoCause:
		return deadPath
	default:
		return noFault
	}
}

// A move is one change of path, as the log needs it.
type move struct {
	link      *link
	from, to  *path
	fault     Fault // zero for a failback
	seenBy    SeenBy
	began     time.Time
	recovered bool // the link had no path
	planned   bool
}

// exists reports whether the link is steered: both nodes have its ports, and the peer accepts detours.
func (l *link) exists() bool {
	return l.home.confirmed && !l.home.unknownToPeer && !l.home.removed && l.home.peer.can().acceptDetours
}

func (l *link) onBackup() bool { return l.active != l.home }

func (l *link) protected() bool {
	if !l.exists() || l.paused() || !l.home.peer.can().answerProofs {
		return false
	}
	if l.active.is(linkstate.Dead) || l.isBannedFrom(l.active) {
		return false
	}
	return l.standby != nil && !l.leavesRuntimeNoPath(l.standby) && l.outlivesEitherPort()
}

func localEnd(p *path) *port  { return p.local }
func remoteEnd(p *path) *port { return p.remote }

// outlivesEitherPort reports whether a proven backup would survive the loss of either port of the active path. The
// standby alone may not, on a flat fabric or with stacked devices. An end that may use only one port is ignored.
func (l *link) outlivesEitherPort() bool {
	isSpared := func(end func(*path) *port) bool {
		avoids := func(p *path) bool { return !end(p).sharesCable(end(l.active)) }
		return avoids(l.standby) || l.otherPort(end) == nil ||
			slices.ContainsFunc(l.order, func(p *path) bool { return avoids(p) && l.proven(p) })
	}
	return isSpared(localEnd) && isSpared(remoteEnd)
}

// otherPort returns a port that the link may use at one end, besides the port in use, or nil. A port on another cable
// is preferred.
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

// stepLink moves a link if need be, and hands out whatever has changed.
func (e *Engine) stepLink(now time.Time, l *link) {
	e.updatePeering(l)
	if l.exists() {
		e.steer(now, l)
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
	e.countProving(l)
}

// steer makes the link's next move, or works on the proofs for one, and updates the link's condition.
func (e *Engine) steer(now time.Time, l *link) {
	l.rank(now)
	l.checkPlannedMove()
	next := e.nextMove(now, l)
	to := l.choose(now, next)
	isPlanned := next.planned && to == next.path
	mustWait := false
	if to != nil && !isPlanned {
		mustWait = !l.chargeMove(now)
	}
	if to != nil && !mustWait {
		e.initiateMove(now, l, to)
		l.rank(now)
		l.home.peer.wakeBy(now) // the next proofs wait until every peer has had its triggered update
	} else {
		e.prove(now, l, next)
	}
	l.reviewAdoptedStandby()
	if !mustWait {
		e.checkNoPath(now, l)
	}
	e.checkYield(now, l)
	e.watchActive(now, l)
	l.publish(now)
}

// chargeMove charges an automatic move to the link's budget, or reports false if the move must wait. Local repair
// carries the traffic meanwhile. A link whose path works may spend only half the budget, so that a failback never
// delays a failover.
func (l *link) chargeMove(now time.Time) bool {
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
func (l *link) choose(now time.Time, next pendingMove) *path {
	doubted, _ := l.active.Doubt()
	switch {
	case next.planned && next.isReady(now, l):
		return next.path
	case l.paused(): // a link with no path may still return home, where its packets are already
		return l.firstTarget(func(p *path) bool { return l.hasNoPath() && p == l.home })
	case !l.active.usable() || l.isBannedFrom(l.active):
		return cmp.Or(l.firstTarget(func(*path) bool { return true }), l.adoptedTarget())
	case l.active.monitor.lossy && next.isReady(now, l): // even in doubt, as a lossy path often is
		return next.path
	case !doubted.IsZero():
		return l.failoverTarget(now, doubted)
	}
	l.corroboration = corroboration{}
	if next.isReady(now, l) {
		return next.path
	}
	return nil
}

// firstTarget returns the best path that the link may fail over to and that passes a further test, or nil.
func (l *link) firstTarget(test func(*path) bool) *path {
	for _, p := range l.order {
		// The home path needs no proof while the link has no path, since the packets go that way already.
		if (l.proven(p) || p == l.adoptedStandby || l.hasNoPath() && p == l.home) && test(p) {
			return p
		}
	}
	return nil
}

// initiateMove makes a move that this node has chosen, and schedules the update that tells the peer.
func (e *Engine) initiateMove(now time.Time, l *link, to *path) {
	m := move{link: l, from: l.active, to: to, fault: l.active.fault(), seenBy: SeenByProbes}
	m.began, _ = l.active.Doubt()
	if m.fault.Cause.isLoss() {
		_, m.began = l.active.Health()
	}
	switch {
	case !l.active.local.up():
		m.seenBy = SeenByNetlink
		m.began = schedule.Earliest(m.began, latest(l.active.local.since, l.since))
	case !l.active.remote.up():
		m.seenBy = SeenByPeer
	}
	l.generation++
	l.unacked = true
	e.applyMove(now, m)
	if l.movedFor != noFault {
		l.home.peer.triggerUpdate(now)
		l.home.peer.unannounced = append(l.home.peer.unannounced, l)
	} else {
		l.home.peer.scheduleUpdate(now)
	}
}

// applyMove puts a link on its new path, whichever end decided on the move.
func (e *Engine) applyMove(now time.Time, m move) {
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
		m.from.monitor.forgetTests()
	}
	if l.movedFor == deadPath {
		// The fault may have hit the new path too, and TCP's backoff delays any traffic that would show it.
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
	// A paused link gets no standby, since the kernel would use one by itself. The exception is a link in a switch
	// plan, whose proofs may need the route that is described below.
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
