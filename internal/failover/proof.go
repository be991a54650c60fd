package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

const (
	firstProofWait    = 25 * time.Millisecond
	missesToFailProof = 4
)

// A proof shows that a link's own packets, at full size, cross a path and both hosts' IP stacks. A probe cannot show
// that, since the kernel reflects a probe before any firewall or reverse-path filter runs.
type proof struct {
	path              *path
	passed            time.Time // zero until the proof passes, and again once it fails
	asked, repeatSlot time.Time
	// firstSlot is the time that the budget has booked for the first request, or zero.
	firstSlot time.Time
	// tries counts the requests since the last answer. failures counts those that went unanswered although the peer's
	// daemon was running.
	tries, failures int
	wanted          bool
}

func (l *link) proofOf(p *path) *proof {
	if at := slices.IndexFunc(l.proofs, func(pr *proof) bool { return pr.path == p }); at >= 0 {
		return l.proofs[at]
	}
	return nil
}

func (l *link) proven(p *path) bool {
	pr := l.proofOf(p)
	return pr != nil && !pr.passed.IsZero() && !l.isBannedFrom(p)
}

// isBannedFrom reports whether either end's data plane would keep the link's packets off a path.
func (l *link) isBannedFrom(p *path) bool {
	return p != l.home && (l.home.local.detourBan != "" || l.peering.theirs.NoDetour)
}

// SetDetourBan says why a local port's links cannot leave it, or "" if they can.
func (e *Engine) SetDetourBan(now time.Time, port int, reason string) {
	local := e.ports[port]
	if local.detourBan == reason {
		return
	}
	local.detourBan = reason
	for _, home := range local.paths {
		home.link.repeatProofs()
		home.peer.scheduleUpdate(now)
		e.wake(now, home.peer)
	}
}

func (l *link) provenSince(p *path, t time.Time) bool {
	return l.proven(p) && !l.proofOf(p).passed.Before(t)
}

func (l *link) proofFailed(p *path) bool {
	pr := l.proofOf(p)
	return pr != nil && pr.failures >= missesToFailProof
}

// prove keeps the link's best standby proven. Further paths are tried only after a failed proof, or while the link
// needs any path, so the cost does not grow with the number of rails.
func (e *Engine) prove(now time.Time, l *link, next pendingMove) {
	for _, pr := range l.proofs {
		pr.wanted = pr.path == l.active || pr.path == l.standby
	}
	e.proveStandbys(now, l)
	if next.path != nil && now.Before(next.due) {
		l.home.peer.wakeBy(next.due)
	} else if next.path != nil && next.path.is(linkstate.Alive) {
		e.refresh(now, l, next.path, next.due)
	}
	e.advancePlans(now, l)
	// While the active path is in doubt, or a switch is being planned, any proof may be needed, so none is dropped.
	doubted, _ := l.active.Doubt()
	l.proofs = slices.DeleteFunc(l.proofs, func(pr *proof) bool {
		return !pr.path.is(linkstate.Alive) || !pr.wanted && doubted.IsZero() && len(l.linkPlans) == 0
	})
	l.pickStandby()
}

// proveStandbys proves paths in the link's order until each port of the active path is avoided by one of them. While
// the link needs any path, proveStandbys tries up to fewPaths.
func (e *Engine) proveStandbys(now time.Time, l *link) {
	var sparesLocal, sparesRemote bool
	// Paths that have answered since the doubt began are counted apart, since the fault may have hit the others.
	var triedUnanswered, triedAnswered int
	needsAnyPath := l.needsAnyPath()
	doubted, _ := l.active.Doubt()
	for _, p := range l.order {
		tried := &triedUnanswered
		if p.AnsweredSince(doubted) {
			tried = &triedAnswered
		}
		avoidsLocal := !p.local.sharesCable(l.active.local)
		avoidsRemote := !p.remote.sharesCable(l.active.remote)
		isFirst := triedUnanswered+triedAnswered == 0
		isNeeded := isFirst || avoidsLocal && !sparesLocal || avoidsRemote && !sparesRemote
		if !isNeeded && (!needsAnyPath || *tried >= fewPaths) {
			continue
		}
		e.refresh(now, l, p, time.Time{})
		if !l.proofFailed(p) {
			*tried++
			sparesLocal = sparesLocal || avoidsLocal
			sparesRemote = sparesRemote || avoidsRemote
		}
	}
}

// refresh asks for a proof if one is due, or if none was asked for since a given time.
// A proof must take the form that the link's traffic will, so none is asked for before the peer has given its label.
func (e *Engine) refresh(now time.Time, l *link, p *path, since time.Time) {
	if e.awaitsLabel(l) {
		return
	}
	pr := l.proofOf(p)
	if pr == nil {
		pr = &proof{path: p}
		l.proofs = append(l.proofs, pr)
	}
	pr.wanted = true
	if e.mayAsk(now, l, pr, since) {
		pr.noteRequest(now)
		e.enqueue(now, proofMessage(l, p, false))
	}
	if due := e.proofDue(pr); pr.tries > 0 && due.After(now) {
		p.peer.wakeBy(due)
	}
}

// mayAsk reports whether a proof is due, and the budgets allow it.
func (e *Engine) mayAsk(now time.Time, l *link, pr *proof, since time.Time) bool {
	isOutdated := pr.asked.Before(since)
	switch {
	case !isOutdated && now.Before(e.proofDue(pr)):
		return false
	case !isOutdated && pr.tries > 0:
		return e.mayRepeat(now, l.home.peer, &pr.repeatSlot, 1)
	case l.isProofUrgent():
		return true
	default:
		return e.mayProve(now, l.home.peer, &pr.firstSlot)
	}
}

// isProofUrgent reports whether traffic or a switch may be waiting for one of the link's proofs.
func (l *link) isProofUrgent() bool {
	isAtFault := !l.active.stable() && l.standby == nil || l.needsAnyPath() || l.active.monitor.lossy
	return isAtFault || len(l.linkPlans) > 0 || l.plannedMove.path != nil
}

func (e *Engine) proofDue(pr *proof) time.Time {
	if pr.tries == 0 {
		// The intervals differ, so that proofs that were first made together drift apart.
		stagger := e.intervals.proof * time.Duration(pr.path.id) / time.Duration(2*len(e.paths))
		return pr.asked.Add(e.intervals.proof - stagger)
	}
	return pr.asked.Add(backoff(firstProofWait, pr.tries-1, e.intervals.proof))
}

// noteRequest records a new request. The previous request counts as failed only if the peer's daemon has been heard
// since, because a stopped or restarting daemon says nothing about the path.
func (pr *proof) noteRequest(now time.Time) {
	peer := pr.path.peer
	if pr.tries > 0 && pr.failures < missesToFailProof {
		if peer.heard.After(pr.asked) {
			pr.failures++
		}
		if pr.failures == missesToFailProof {
			pr.passed = time.Time{}
		}
		peer.helloBy(now)
	}
	pr.asked = now
	pr.firstSlot = time.Time{}
	pr.tries++
}

func proofMessage(l *link, p *path, isAnswer bool) Message {
	return Message{Link: l.id, Path: p.id, Message: wire.Message{
		Proof: &wire.Proof{Link: l.home.ends(), Path: p.ends(), IsAnswer: isAnswer},
	}}
}

// arrivedAsTraffic reports whether a proof reached the socket as the link's traffic must: with the link's addresses,
// and by the home port's device, to which the ingress program hands a detour's packets. Any local port will do while
// the home port cannot take detours, or while either node only observes.
func (e *Engine) arrivedAsTraffic(home *path, at Arrival) bool {
	if at.Local != home.local.config.Address || at.Remote != home.remote.config.Address {
		return false
	}
	observing := e.settings.Role == wire.Observing || home.peer.state == PeerObserving
	if home.local.takesDetours() && !observing {
		return at.Ifindex == home.local.Index
	}
	return slices.ContainsFunc(e.ports, func(local *port) bool { return local.Index == at.Ifindex })
}

func (e *Engine) receiveProof(now time.Time, p *peer, at Arrival, message *wire.Proof) {
	home, tested := e.findPath(p, message.Link), e.findPath(p, message.Path)
	if home == nil || tested == nil || !tested.local.up() || !e.arrivedAsTraffic(home, at) {
		return
	}
	l := home.link
	if !message.IsAnswer {
		l.peering.proved = true
		p.replies = append(p.replies, proofMessage(l, tested, true))
	} else if pr := l.proofOf(tested); pr != nil {
		pr.passed = now
		pr.tries = 0
		pr.failures = 0
	}
}
