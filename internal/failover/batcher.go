package failover

import (
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/internal/support/text"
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
func (b *eventBatcher) pendingEvent(now time.Time, kind api.EventType, about *port) *pendingEvent {
	at := b.find(kind, about)
	if at < 0 {
		at = len(b.open)
		b.open = append(b.open, &pendingEvent{kind: kind, port: about, began: now})
	}
	pending := b.open[at]
	pending.due = schedule.Earliest(now.Add(settleAfter), pending.began.Add(longestBatch))
	return pending
}

func (b *eventBatcher) notePort(now time.Time, local *port, before linkstate.PortState) {
	if local.up() {
		b.pendingEvent(now, api.EventPortUp, local)
	} else if before == linkstate.PortUp || b.find(api.EventFailure, local) >= 0 {
		b.pendingEvent(now, api.EventFailure, local).addCause(portFault(local.name(), local.State), api.SeenByNetlink)
	}
}

func (b *eventBatcher) find(kind api.EventType, about *port) int {
	isMatch := func(pending *pendingEvent) bool { return pending.kind == kind && pending.port == about }
	return slices.IndexFunc(b.open, isMatch)
}

func (b *eventBatcher) noteMove(now time.Time, m move) {
	if m.recovered && m.link.hasNoPath() {
		return // the link has followed its peer onto a path that has yet to answer
	}
	var pending *pendingEvent
	switch {
	case m.recovered:
		pending = b.pendingEvent(now, api.EventRecovered, nil)
	case m.fault != fault{}:
		pending = b.pendingEvent(now, api.EventFailure, m.from.local)
		pending.addCause(m.fault, m.seenBy)
		pending.paths = append(pending.paths, m.from)
		pending.took = max(pending.took, now.Sub(m.began))
	case m.to == m.link.home || m.seenBy == api.SeenByProbes && !m.planned: // home, or off a last resort
		pending = b.pendingEvent(now, api.EventFailback, m.to.local)
	case m.planned:
		pending = b.pendingEvent(now, api.EventMoved, nil)
	default:
		pending = b.pendingEvent(now, api.EventFollowed, nil)
	}
	if !m.recovered { // noteNoPath counts the links that recover
		pending.peers = append(pending.peers, m.link.home.peer.name)
	}
	pending.moves = append(pending.moves, m.describe())
}

func (b *eventBatcher) noteNoPath(now time.Time, l *link) {
	kind := api.EventRecovered
	if l.hasNoPath() {
		kind = api.EventNoPath
	}
	pending := b.pendingEvent(now, kind, nil)
	pending.peers = append(pending.peers, l.home.peer.name)
	if l.hasNoPath() {
		pending.faults = append(pending.faults, l.home.fault(), l.active.fault())
	}
	if l.hasNoPath() && l.paused() {
		pending.faults = append(pending.faults, fault{api.CodePaused, "failover", "is paused"})
	}
}

func (b *eventBatcher) noteYield(now time.Time, l *link, held fault) {
	pending := b.pendingEvent(now, api.EventHoldYielded, nil)
	pending.peers = append(pending.peers, l.home.peer.name)
	pending.faults = append(pending.faults, held)
}

func (b *eventBatcher) noteLoss(now time.Time, p *path) {
	if p.confirmed {
		pending := b.pendingEvent(now, api.EventFailure, p.local)
		pending.addCause(p.lossFault(), api.SeenByProbes)
		pending.paths = append(pending.paths, p)
	}
}

func (b *eventBatcher) notePeer(now time.Time, kind api.EventType, p *peer) {
	pending := b.pendingEvent(now, kind, nil)
	pending.peers = append(pending.peers, p.name)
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
func (b *eventBatcher) publish(now time.Time, whyUnprotected func() api.Why) []api.Event {
	var events []api.Event
	b.open = slices.DeleteFunc(b.open, func(pending *pendingEvent) bool {
		if now.Before(pending.due) {
			return false
		}
		event := pending.event()
		if (pending.kind == api.EventFailure || pending.kind == api.EventNoPath) && b.unprotected > 0 {
			event.Message += fmt.Sprintf("; %s now unprotected", text.Count(b.unprotected, "link"))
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
		return append(events, api.Event{Time: now, Type: api.EventProtected, Message: "no link is unprotected"})
	}
	why := whyUnprotected()
	message := fmt.Sprintf("%s unprotected: %s", text.Count(b.unprotected, "link"), why.Reason)
	return append(events, api.Event{Time: now, Type: api.EventUnprotected, Code: why.Code, Message: message})
}

func (b *eventBatcher) markReported() {
	b.reportedUnprotected = b.unprotected
	b.hasReported = true
	b.protectionDue = time.Time{}
}
