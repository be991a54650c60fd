package failover

import "time"

const movesRemembered = 16

// A MoveSnapshot is a copy of one change of path.
type MoveSnapshot struct {
	Time     time.Time
	Home     PathSnapshot
	From, To PathName
	// Fault is zero unless a fault forced the move.
	Fault           Fault
	SeenBy          SeenBy
	Planned, ToHome bool
}

type pastMove struct {
	move
	at time.Time
}

func (p *peer) remember(now time.Time, m move) {
	p.history = append(p.history[max(len(p.history)+1-movesRemembered, 0):], pastMove{m, now})
}

func (m move) snapshot(at time.Time) MoveSnapshot {
	return MoveSnapshot{
		Time: at, Home: m.link.home.snapshot(), From: m.from.name(), To: m.to.name(),
		Fault: m.fault, SeenBy: m.seenBy, Planned: m.planned, ToHome: m.to == m.link.home,
	}
}
