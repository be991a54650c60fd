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
