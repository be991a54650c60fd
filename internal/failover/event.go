package failover

import "time"

// An EventKind says what an Event is about.
type EventKind uint8

// The kinds of events.
const (
	EventFailure EventKind = iota
	EventFailback
	EventFollowed
	EventMoved
	EventHoldYielded
	EventPortUp
	EventNoPath
	EventRecovered
	EventProtected
	EventUnprotected
	EventPeerHello
	EventPeerObserving
	EventPeerLeft
	EventPeerGone
	EventKeyMismatch
)

// An Event is one thing that happened, to any number of links.
type Event struct {
	Kind EventKind
	Time time.Time
	// Port is the local device that the event is about, or "".
	Port string
	// Peers has a peer's name once for each link concerned.
	Peers  []string
	Faults []Fault
	SeenBy SeenBy
	Blame  Blame
	Moves  []MoveSnapshot
	// Took is the longest time from the first sign of a failure to a link's move.
	Took time.Duration
	// Unprotected counts the node's unprotected links, if the event reports that number.
	Unprotected int
	// Why goes with EventUnprotected, and is about one of those links.
	Why Unprotected
}

// A pendingEvent is an event that is still gathering links.
type pendingEvent struct {
	Event
	port  *port
	due   time.Time
	paths []*path // that failed
}

// addCause adds a fault to the event, and keeps only the faults with the highest insight.
func (pe *pendingEvent) addCause(f Fault, seenBy SeenBy) {
	switch {
	case len(pe.Faults) == 0 || f.insight() > pe.Faults[0].insight():
		pe.Faults = []Fault{f}
		pe.SeenBy = seenBy
	case f.insight() == ownPort: // only the port's latest state matters
		pe.Faults = []Fault{f}
	case f.insight() == pe.Faults[0].insight():
		pe.Faults = append(pe.Faults, f)
	}
}

// An insight ranks faults by how exactly they name the cause.
type insight int

const (
	silence insight = iota
	peersPort
	ownPort
)

func (f Fault) insight() insight {
	switch {
	case f.Cause.isSilence() || f.Cause.isLoss():
		return silence
	case f.Cause == PeerPortDown:
		return peersPort
	default:
		return ownPort
	}
}

// finish returns the event, with the facts that are best known last.
func (pe *pendingEvent) finish() Event {
	event := pe.Event
	if pe.port != nil {
		event.Port = pe.port.name()
	}
	if len(pe.paths) > 0 {
		event.Blame = pe.paths[0].locateFault()
	}
	return event
}
