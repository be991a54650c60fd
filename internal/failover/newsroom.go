package failover

import (
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/schedule"
	"github.com/nicd/nicd/internal/text"
	"github.com/nicd/nicd/linkstate"
)

const (
	// A story stays open until nothing has been added for settleAfter, which outlasts strandAfter,
	// so that one cause gives one entry however many links it touches.
	settleAfter  = 300 * time.Millisecond
	longestStory = 2 * time.Second
	// Protection that comes back within this time, as after a move or a restart, is not worth an entry.
	protectionSettles = time.Second
)

// The newsroom gathers what happens to single links into events that an operator can read.
type newsroom struct {
	open []*story

	exposed     int // links that are not protected
	toldExposed int
	toldOnce    bool
	tallyDue    time.Time
}

// story returns the open story of a kind about a local port, or about none, starting one if need be.
func (n *newsroom) story(now time.Time, kind api.EventType, about *port) *story {
	at := n.find(kind, about)
	if at < 0 {
		at, n.open = len(n.open), append(n.open, &story{kind: kind, port: about, began: now})
	}
	s := n.open[at]
	s.due = schedule.Earliest(now.Add(settleAfter), s.began.Add(longestStory))
	return s
}

func (n *newsroom) notePort(now time.Time, local *port, before linkstate.PortState) {
	if local.up() {
		n.story(now, api.EventPortUp, local)
	} else if before == linkstate.PortUp || n.find(api.EventFailure, local) >= 0 {
		n.story(now, api.EventFailure, local).blame(portFault(local.name(), local.State), api.SeenByNetlink)
	}
}

func (n *newsroom) find(kind api.EventType, about *port) int {
	return slices.IndexFunc(n.open, func(s *story) bool { return s.kind == kind && s.port == about })
}

func (n *newsroom) noteMove(now time.Time, m move) {
	if m.rescue && m.link.stranded {
		return // the link has followed its peer onto a path that has yet to answer
	}
	var s *story
	switch {
	case m.rescue:
		s = n.story(now, api.EventRecovered, nil)
	case m.fault != fault{}:
		s = n.story(now, api.EventFailure, m.from.local)
		s.blame(m.fault, m.seenBy)
		s.paths, s.took = append(s.paths, m.from), max(s.took, now.Sub(m.began))
	case m.to == m.link.home || m.seenBy == api.SeenByProbes && !m.planned: // home, or off a last resort
		s = n.story(now, api.EventFailback, m.to.local)
	case m.planned:
		s = n.story(now, api.EventMoved, nil)
	default:
		s = n.story(now, api.EventFollowed, nil)
	}
	if !m.rescue { // noteStranding counts those
		s.peers = append(s.peers, m.link.home.peer.name)
	}
	s.moves = append(s.moves, m.describe())
}

func (n *newsroom) noteStranding(now time.Time, l *link) {
	kind := api.EventRecovered
	if l.stranded {
		kind = api.EventNoPath
	}
	s := n.story(now, kind, nil)
	s.peers = append(s.peers, l.home.peer.name)
	if l.stranded {
		s.faults = append(s.faults, l.home.fault(), l.via.fault())
	}
	if l.stranded && l.paused() {
		s.faults = append(s.faults, fault{api.CodePaused, "failover", "is paused"})
	}
}

func (n *newsroom) noteYield(now time.Time, l *link, held fault) {
	s := n.story(now, api.EventHoldYielded, nil)
	s.peers, s.faults = append(s.peers, l.home.peer.name), append(s.faults, held)
}

func (n *newsroom) noteLoss(now time.Time, p *path) {
	if p.wired {
		s := n.story(now, api.EventFailure, p.local)
		s.blame(p.lossFault(), api.SeenByProbes)
		s.paths = append(s.paths, p)
	}
}

func (n *newsroom) notePeer(now time.Time, kind api.EventType, p *peer) {
	s := n.story(now, kind, nil)
	s.peers = append(s.peers, p.name)
}

func (n *newsroom) noteProtection(now time.Time, l *link) {
	n.countExposure(now, l, l.exists() && !l.protected())
}

func (n *newsroom) countExposure(now time.Time, l *link, exposed bool) {
	if exposed == l.exposed {
		return
	}
	l.exposed = exposed
	if exposed {
		n.exposed++
	} else {
		n.exposed--
	}
	if n.exposed == n.toldExposed && n.toldOnce {
		n.tallyDue = time.Time{}
	} else {
		n.tallyDue = schedule.Earliest(n.tallyDue, now.Add(protectionSettles))
	}
}

func (n *newsroom) due() time.Time {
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
func (n *newsroom) publish(now time.Time, whyExposed func() api.Why) []api.Event {
	var events []api.Event
	n.open = slices.DeleteFunc(n.open, func(s *story) bool {
		if now.Before(s.due) {
			return false
		}
		event := s.event()
		if (s.kind == api.EventFailure || s.kind == api.EventNoPath) && n.exposed > 0 {
			event.Message += fmt.Sprintf("; %s now unprotected", text.Count(n.exposed, "link"))
			n.told()
		}
		events = append(events, event)
		return true
	})
	if len(n.open) > 0 || n.tallyDue.IsZero() || now.Before(n.tallyDue) {
		return events
	}
	n.told()
	if n.exposed == 0 {
		return append(events, api.Event{Time: now, Type: api.EventProtected, Message: "no link is unprotected"})
	}
	why := whyExposed()
	message := fmt.Sprintf("%s unprotected: %s", text.Count(n.exposed, "link"), why.Reason)
	return append(events, api.Event{Time: now, Type: api.EventUnprotected, Code: why.Code, Message: message})
}

func (n *newsroom) told() { n.toldExposed, n.toldOnce, n.tallyDue = n.exposed, true, time.Time{} }
