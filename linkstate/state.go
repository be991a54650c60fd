package linkstate

import "time"

// Health says whether a path is alive.
type Health uint8

// A path is Unknown until a probe is answered or many are not.
const (
	Unknown Health = iota
	Alive
	Dead
)

// A pathState is a path's Health, with Unknown split in two. Only Path.enter changes the state.
//
//	          Adopt
//	untried --------> inherited
//	 |   |             |     |
//	 |   +-- answer ---+-----|---> alive
//	 |                       |     |   ^
//	 |                       |  silent | answer
//	 |                       |     v   |
//	 +------- silent --------+---> dead
//
// Silent is a whole round of missed probes, or Fail. A doubt is apart from the state: any state can have one.
type pathState uint8

const (
	// stateUntried: the path has had no verdict.
	stateUntried pathState = iota
	// stateInherited: the path has had no verdict from this daemon, but an earlier one left it alive after a flap.
	stateInherited
	stateAlive
	stateDead
)

func (s pathState) health() Health {
	switch s {
	case stateAlive:
		return Alive
	case stateDead:
		return Dead
	default:
		return Unknown
	}
}

// wasLastAlive reports whether the latest verdict, of this daemon or of an earlier one, was Alive.
func (s pathState) wasLastAlive() bool { return s == stateAlive || s == stateInherited }

// enter changes the path's state as of a given time. The death of a live path counts as a flap.
func (p *Path) enter(at time.Time, next pathState) {
	before := p.state
	p.state = next
	if next == stateDead && before.wasLastAlive() {
		p.flaps.Add(at.Sub(p.since), p.timing.HoldDown)
	}
	// An inherited path that answers has been alive all along, so its hold-down goes on.
	if next != before && (before != stateInherited || next != stateAlive) {
		p.since = at
	}
}
