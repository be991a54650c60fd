package failover

import "testing"

// Under a policer on each rail, each end may find the other rail the cleaner one.
func TestEndsThatDisagreeAboutLossMoveALinkOnlyNowAndThen(t *testing.T) {
	w, a, b := startedPair(asConfigured)
	for i, h := range []*host{a, b} {
		for rail, p := range h.engine.paths {
			p.meter.lossy = true
			p.meter.spoilt = 1
			p.meter.audits = roundsRemembered
			p.meter.audited = w.now
			p.meter.smallLoss = 0.01
			if rail == i {
				p.meter.smallLoss = 0.3
			}
		}
		h.engine.wake(w.now, h.engine.peers[0])
	}
	w.run(auditAgainAfter / 2)
	if moves := a.engine.Moves(); moves == 0 || moves > 2*len(a.engine.links) {
		t.Errorf("%d moves in %v", moves, auditAgainAfter/2)
	}
}
