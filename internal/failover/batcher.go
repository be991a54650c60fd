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
	// A story stays open until nothing has been added for settleAfter, which outlasts noPathAfter,
	// so that one cause gives one entry however many links it touches.
	settleAfter  = 300 * time.Millisecond
	longestBatch = 2 * time.Second
	// Protection that comes back within this time, as after a move or a restart, is not worth an entry.
	protectionSettles = time.Second
)

// The eventBatcher gathers what happens to single links into events that an operator can read.
type eventBatcher struct {
	open []*pendingEvent

	unprotected         int // links that are not protected
	reportedUnprotected int
	toldOnce            bool
	tallyDue            time.Time
}

// pendingEvent returns the open story of a kind about a local port, or about none, starting one if need be.
func (n *eventBatcher) pendingEvent(now time.Time, kind api.EventType, about *port) *pendingEvent {
	at := n.find(kind, about)
	if at < 0 {
		at, n.open = len(n.open), append(n.open, &pendingEvent{kind: kind, port: about, began: now})
	}
	s := n.open[at]
	s.due = schedule.Earliest(now.Add(settleAfter), s.began.Add(longestBatch))
	return s
}

func (n *eventBatcher) notePort(now time.Time, local *port, before linkstate.PortState) {
	if local.up() {
		n.pendingEvent(now, api.EventPortUp, local)
	} else if before == linkstate.PortUp || n.find(api.EventFailure, local) >= 0 {
		n.pendingEvent(now, api.EventFailure, local).blame(portFault(local.name(), local.State), api.SeenByNetlink)
	}
}

func (n *eventBatcher) find(kind api.EventType, about *port) int {
	return slices.IndexFunc(n.open, func(s *pendingEvent) bool { return s.kind == kind && s.port == about })
}

func (n *eventBatcher) noteMove(now time.Time, m move) {
	if m.recovered && m.link.hasNoPath() {
		return // the link has followed its peer onto a path that has yet to answer
	}
	var s *pendingEvent
	switch {
	case m.recovered:
		s = n.pendingEvent(now, api.EventRecovered, nil)
	case m.fault != fault{}:
		s = n.pendingEvent(now, api.EventFailure, m.from.local)
		s.blame(m.fault, m.seenBy)
		s.paths, s.took = append(s.paths, m.from), max(s.took, now.Sub(m.began))
	case m.to == m.link.home || m.seenBy == api.SeenByProbes && !m.planned: // home, or off a last resort
		s = n.pendingEvent(now, api.EventFailback, m.to.local)
	case m.planned:
		s = n.pendingEvent(now, api.EventMoved, nil)
	default:
		s = n.pendingEvent(now, api.EventFollowed, nil)
	}
	if !m.recovered { // noteNoPath counts those
		s.peers = append(s.peers, m.link.home.peer.name)
	}
	s.moves = append(s.moves, m.describe())
}

func (n *eventBatcher) noteNoPath(now time.Time, l *link) {
	kind := api.EventRecovered
	if l.hasNoPath() {
		kind = api.EventNoPath
	}
	s := n.pendingEvent(now, kind, nil)
	s.peers = append(s.peers, l.home.peer.name)
	if l.hasNoPath() {
		s.faults = append(s.faults, l.home.fault(), l.active.fault())
	}
	if l.hasNoPath() && l.paused() {
		s.faults = append(s.faults, fault{api.CodePaused, "failover", "is paused"})
	}
}

func (n *eventBatcher) noteYield(now time.Time, l *link, held fault) {
	s := n.pendingEvent(now, api.EventHoldYielded, nil)
	s.peers, s.faults = append(s.peers, l.home.peer.name), append(s.faults, held)
}

func (n *eventBatcher) noteLoss(now time.Time, p *path) {
	if p.confirmed {
		s := n.pendingEvent(now, api.EventFailure, p.local)
		s.blame(p.lossFault(), api.SeenByProbes)
		s.paths = append(s.paths, p)
	}
}

func (n *eventBatcher) notePeer(now time.Time, kind api.EventType, p *peer) {
	s := n.pendingEvent(now, kind, nil)
	s.peers = append(s.peers, p.name)
}

func (n *eventBatcher) noteProtection(now time.Time, l *link) {
	n.countUnprotected(now, l, l.exists() && !l.protected())
}

func (n *eventBatcher) countUnprotected(now time.Time, l *link, unprotected bool) {
	if unprotected == l.unprotected {
		return
	}
	l.unprotected = unprotected
	if unprotected {
		n.unprotected++
	} else {
		n.unprotected--
	}
	if n.unprotected == n.reportedUnprotected && n.toldOnce {
		n.tallyDue = time.Time{}
	} else {
		n.tallyDue = schedule.Earliest(n.tallyDue, now.Add(protectionSettles))
	}
}

func (n *eventBatcher) due() time.Time {
	var due time.Time
	for _, s := range n.open {
		due = schedule.Earliest(due, s.due)
	}
	if due.IsZero() {
		return n.tallyDue
	}
	return due
}

// publish returns the stories that have settled and then, if they did not say it, the state of protection.
func (n *eventBatcher) publish(now time.Time, whyUnprotected func() api.Why) []api.Event {
	var events []api.Event
	n.open = slices.DeleteFunc(n.open, func(s *pendingEvent) bool {
		if now.Before(s.due) {
			return false
		}
		event := s.event()
		if (s.kind == api.EventFailure || s.kind == api.EventNoPath) && n.unprotected > 0 {
			event.Message += fmt.Sprintf("; %s now unprotected", text.Count(n.unprotected, "link"))
			n.told()
		}
		events = append(events, event)
		return true
	})
	if len(n.open) > 0 || n.tallyDue.IsZero() || now.Before(n.tallyDue) {
		return events
	}
	n.told()
	if n.unprotected == 0 {
		return append(events, api.Event{Time: now, Type: api.EventProtected, Message: "no link is unprotected"})
	}
	why := whyUnprotected()
	message := fmt.Sprintf("%s unprotected: %s", text.Count(n.unprotected, "link"), why.Reason)
	return append(events, api.Event{Time: now, Type: api.EventUnprotected, Code: why.Code, Message: message})
}

func (n *eventBatcher) told() {
	n.reportedUnprotected, n.toldOnce, n.tallyDue = n.unprotected, true, time.Time{}
}
