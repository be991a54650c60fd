package linkstate

import "time"

const (
	maxFlaps = 12
	// One flap is forgotten for each holdDownsToForget base hold-downs that a path stays alive.
	holdDownsToForget = 4
)

// FlapCount is how many recent failures count against a path.
type FlapCount int

// Add counts one failure, after forgetting the flaps that healthyFor has paid off.
func (f *FlapCount) Add(healthyFor, holdDown time.Duration) {
	if holdDown > 0 {
		*f -= FlapCount(min(healthyFor/(holdDownsToForget*holdDown), time.Duration(*f)))
	}
	*f = min(*f+1, maxFlaps)
}

// TrustedAt is when a live path will have served its hold-down: one base period for each recent failure.
func (p *Path) TrustedAt() time.Time {
	return p.since.Add(p.timing.HoldDown * time.Duration(max(p.flaps, 1)))
}

// InHoldDown reports whether the path has failed and has not yet served its hold-down.
func (p *Path) InHoldDown(now time.Time) bool {
	return p.flaps > 0 && now.Before(p.TrustedAt())
}

// SetDegraded records the beginning or the end of a fault, such as loss, that leaves a path alive. The beginning counts
// as a flap, and the end starts the hold-down.
func (p *Path) SetDegraded(now time.Time, degraded bool) {
	if degraded {
		p.flaps.Add(now.Sub(p.since), p.timing.HoldDown)
	}
	p.since = now
}

// Damping is a path's record of failures. The zero value means no failures.
type Damping struct {
	Flaps int
	// AliveSince is zero for a path that is not alive.
	AliveSince time.Time
}

// Damping returns the path's record of failures, for a later daemon to Adopt.
func (p *Path) Damping() Damping {
	damping := Damping{Flaps: int(p.flaps)}
	if p.flaps > 0 && p.state.wasLastAlive() {
		damping.AliveSince = p.since
	}
	return damping
}

// Adopt gives a new path an earlier daemon's record. An AliveSince in the future is taken as now, since the clock may
// have been set back.
func (p *Path) Adopt(now time.Time, damping Damping) {
	p.flaps = FlapCount(min(damping.Flaps, maxFlaps))
	if !damping.AliveSince.IsZero() {
		aliveFor := max(now.Sub(damping.AliveSince), 0)
		p.enter(now.Add(-aliveFor), stateInherited)
	}
}
