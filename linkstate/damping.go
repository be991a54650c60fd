package linkstate

import "time"

const (
	maxFlaps = 12
	// A flap is forgotten after this many base hold-downs of health.
	holdDownsToForget = 4
)

// flapCount is how many recent failures count against a path.
type flapCount int

// add counts a failure that ended a spell of health.
func (f *flapCount) add(healthyFor, holdDown time.Duration) {
	if holdDown > 0 {
		*f -= flapCount(min(healthyFor/(holdDownsToForget*holdDown), time.Duration(*f)))
	}
	*f = min(*f+1, maxFlaps)
}

// TrustedAt is when a live path will have served its hold-down: one base period for each recent failure.
func (p *Path) TrustedAt() time.Time {
	return p.since.Add(p.timing.HoldDown * time.Duration(max(p.flaps, 1)))
}

// Shaky reports whether the path has failed and has not yet served its hold-down.
func (p *Path) Shaky(now time.Time) bool {
	return p.flaps > 0 && now.Before(p.TrustedAt())
}

// Relapse counts a fault short of death against a live path. When it ends, the hold-down begins.
func (p *Path) Relapse(now time.Time, begins bool) {
	if begins {
		p.flaps.add(now.Sub(p.since), p.timing.HoldDown)
	}
	p.since = now
}

// Damping is a path's record of failures. It is zero for a path that has had none.
type Damping struct {
	Flaps int
	// AliveSince is zero for a path that is not alive.
	AliveSince time.Time
}

// Damping returns the record, for Adopt.
func (p *Path) Damping() Damping {
	damping := Damping{Flaps: int(p.flaps)}
	if p.flaps > 0 && p.state.wasLastAlive() {
		damping.AliveSince = p.since
	}
	return damping
}

// Adopt gives a new path an earlier daemon's record. The clock may have been set back since.
func (p *Path) Adopt(now time.Time, damping Damping) {
	p.flaps = flapCount(min(damping.Flaps, maxFlaps))
	if !damping.AliveSince.IsZero() {
		p.enter(now.Add(-max(now.Sub(damping.AliveSince), 0)), stateInherited)
	}
}
