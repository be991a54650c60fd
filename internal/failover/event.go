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

// addCause adds a fault to the event, and keeps only the faults with the highest specificity.
func (pe *pendingEvent) addCause(f Fault, seenBy SeenBy) {
	switch {
	case len(pe.Faults) == 0 || f.specificity() > pe.Faults[0].specificity():
		pe.Faults = []Fault{f}
		pe.SeenBy = seenBy
	case f.specificity() == atLocalPort: // only the port's latest state matters
		pe.Faults = []Fault{f}
	case f.specificity() == pe.Faults[0].specificity():
		pe.Faults = append(pe.Faults, f)
	}
}

// A specificity ranks faults by how exactly they locate the cause: on a path, at the peer's port, or at a local port.
type specificity int

const (
	onPath specificity = iota
	atPeerPort
	atLocalPort
)

func (f Fault) specificity() specificity {
	switch {
	case f.Cause.isSilence() || f.Cause.isLoss():
		return onPath
	case f.Cause == PeerPortDown:
		return atPeerPort
	default:
		return atLocalPort
	}
}

// finish returns the event. The fault is located only now, since the port's other paths have been probed meanwhile.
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
