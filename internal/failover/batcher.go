package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/linkstate"
)

const (
	// A pending event stays open until nothing has been added for settleAfter, but for longestBatch at most.
	// settleAfter exceeds noPathAfter, so that one cause gives one event however many links are affected.
	settleAfter  = 300 * time.Millisecond
	longestBatch = 2 * time.Second
	// Protection that comes back within protectionSettles, as after a move or a restart, raises no event.
	protectionSettles = time.Second
)

// An eventBatcher merges what happens to single links into events that an operator can read.
type eventBatcher struct {
	open []*pendingEvent

	unprotected         int // links that are not protected
	reportedUnprotected int // in the latest event that gave the count
	hasReported         bool
	protectionDue       time.Time // when a changed count is to be reported, or zero
}

// pendingEvent returns the open event of a kind, and opens one if need be. About is a local port, or nil.
func (b *eventBatcher) pendingEvent(now time.Time, kind EventKind, about *port) *pendingEvent {
	at := b.find(kind, about)
	if at < 0 {
		at = len(b.open)
		b.open = append(b.open, &pendingEvent{Event: Event{Kind: kind, Time: now}, port: about})
	}
	pending := b.open[at]
	pending.due = schedule.Earliest(now.Add(settleAfter), pending.Time.Add(longestBatch))
	return pending
}

func (b *eventBatcher) notePort(now time.Time, local *port, before linkstate.PortState) {
	if local.up() {
		b.pendingEvent(now, EventPortUp, local)
	} else if before == linkstate.PortUp || b.find(EventFailure, local) >= 0 {
		b.pendingEvent(now, EventFailure, local).addCause(local.faultOf(PortDown), SeenByNetlink)
	}
}

func (b *eventBatcher) find(kind EventKind, about *port) int {
	isMatch := func(pending *pendingEvent) bool { return pending.Kind == kind && pending.port == about }
	return slices.IndexFunc(b.open, isMatch)
}

func (b *eventBatcher) noteMove(now time.Time, m move) {
	if m.recovered && m.link.hasNoPath() {
		return // the link has followed its peer onto a path that has yet to answer
	}
	var pending *pendingEvent
	switch {
	case m.recovered:
		pending = b.pendingEvent(now, EventRecovered, nil)
	case m.fault.Cause != NoCause:
		pending = b.pendingEvent(now, EventFailure, m.from.local)
		pending.addCause(m.fault, m.seenBy)
		pending.paths = append(pending.paths, m.from)
		pending.Took = max(pending.Took, now.Sub(m.began))
	case m.to == m.link.home || m.seenBy == SeenByProbes && !m.planned: // home, or off a last resort
		pending = b.pendingEvent(now, EventFailback, m.to.local)
	case m.planned:
		pending = b.pendingEvent(now, EventMoved, nil)
	default:
		pending = b.pendingEvent(now, EventFollowed, nil)
	}
	if !m.recovered { // noteNoPath counts the links that recover
		pending.Peers = append(pending.Peers, m.link.home.peer.name)
	}
	pending.Moves = append(pending.Moves, m.snapshot(now))
}

func (b *eventBatcher) noteNoPath(now time.Time, l *link) {
	kind := EventRecovered
	if l.hasNoPath() {
		kind = EventNoPath
	}
	pending := b.pendingEvent(now, kind, nil)
	pending.Peers = append(pending.Peers, l.home.peer.name)
	if l.hasNoPath() {
		pending.Faults = append(pending.Faults, l.home.fault(), l.active.fault())
	}
	if l.hasNoPath() && l.paused() {
		pending.Faults = append(pending.Faults, Fault{Cause: Paused})
	}
}

func (b *eventBatcher) noteYield(now time.Time, l *link, held Fault) {
	pending := b.pendingEvent(now, EventHoldYielded, nil)
	pending.Peers = append(pending.Peers, l.home.peer.name)
	pending.Faults = append(pending.Faults, held)
}

func (b *eventBatcher) noteLoss(now time.Time, p *path) {
	if p.confirmed {
		pending := b.pendingEvent(now, EventFailure, p.local)
		pending.addCause(p.lossFault(), SeenByProbes)
		pending.paths = append(pending.paths, p)
	}
}

func (b *eventBatcher) notePeer(now time.Time, kind EventKind, p *peer) {
	pending := b.pendingEvent(now, kind, nil)
	pending.Peers = append(pending.Peers, p.name)
}

func (b *eventBatcher) noteProtection(now time.Time, l *link) {
	b.countUnprotected(now, l, l.exists() && !l.protected())
}

func (b *eventBatcher) countUnprotected(now time.Time, l *link, unprotected bool) {
	if unprotected == l.unprotected {
		return
	}
	l.unprotected = unprotected
	if unprotected {
		b.unprotected++
	} else {
		b.unprotected--
	}
	if b.unprotected == b.reportedUnprotected && b.hasReported {
		b.protectionDue = time.Time{}
	} else {
		b.protectionDue = schedule.Earliest(b.protectionDue, now.Add(protectionSettles))
	}
}

func (b *eventBatcher) due() time.Time {
	var due time.Time
	for _, pending := range b.open {
		due = schedule.Earliest(due, pending.due)
	}
	if due.IsZero() {
		return b.protectionDue
	}
	return due
}

// publish returns the events that have settled. A change in the number of unprotected links follows as an event of its
// own, unless one of the settled events gave the number.
func (b *eventBatcher) publish(now time.Time, whyUnprotected func() Unprotected) []Event {
	var events []Event
	b.open = slices.DeleteFunc(b.open, func(pending *pendingEvent) bool {
		if now.Before(pending.due) {
			return false
		}
		event := pending.finish()
		if (pending.Kind == EventFailure || pending.Kind == EventNoPath) && b.unprotected > 0 {
			event.Unprotected = b.unprotected
			b.markReported()
		}
		events = append(events, event)
		return true
	})
	if len(b.open) > 0 || b.protectionDue.IsZero() || now.Before(b.protectionDue) {
		return events
	}
	b.markReported()
	if b.unprotected == 0 {
		return append(events, Event{Time: now, Kind: EventProtected})
	}
	return append(events, Event{Time: now, Kind: EventUnprotected, Unprotected: b.unprotected, Why: whyUnprotected()})
}

func (b *eventBatcher) markReported() {
	b.reportedUnprotected = b.unprotected
	b.hasReported = true
	b.protectionDue = time.Time{}
}
