package failover

import "time"

// testsAtOnce is how many of a port's paths take the loss test before a failback at a time. So many passes in a row
// clear the paths that wait as well: paths that fail by the dozen have failed for their port's sake.
const testsAtOnce = 16

// lossTests rations the loss tests of one local port's paths.
type lossTests struct {
	audits  int // that are under way
	waiting []*path
	// passes have followed each other without a loss, since the first of the paths began to wait.
	passes int
}

// admit reports whether a path may have an audit now. If not, the path waits.
func (t *lossTests) admit(p *path) bool {
	hasBegun := p.meter.cleanAudits > 0 || p.meter.round.size == auditSamples
	if hasBegun || t.audits < testsAtOnce {
		p.awaitsTest = false
		return true
	}
	if len(t.waiting) == 0 {
		t.passes = 0
	}
	if !p.awaitsTest {
		p.awaitsTest = true
		t.waiting = append(t.waiting, p)
	}
	return false
}

// noteAudit takes the result of a path's audit, and returns the waiting paths that should be looked at again.
func (t *lossTests) noteAudit(p *path, lost int) (ready []*path) {
	switch {
	case lost > 0:
		t.passes = 0
	case p.meter.cleanAudits == auditsToClear:
		t.passes++
	case p.meter.cleanAudits < auditsToClear:
		return nil // the path keeps its turn
	}
	areCleared := t.passes >= testsAtOnce
	for len(t.waiting) > 0 && (areCleared || ready == nil) {
		next := t.waiting[0]
		t.waiting = t.waiting[1:]
		if next.awaitsTest {
			next.awaitsTest = false
			next.troubled = next.troubled && !areCleared
			ready = append(ready, next)
		}
	}
	return ready
}

// vouchedFor reports whether audits have cleared a path since it was last in trouble, and asks for them if not.
// Congestion never causes a failover, so it must not block a failback: a congested path passes after a wait.
func (p *path) vouchedFor(now time.Time) bool {
	if !p.meter.lossy && (p.meter.cleanAudits >= auditsToClear || !p.troubled) {
		p.troubled = false
		return true
	}
	p.auditWanted = p.auditWanted || p.local.tests.admit(p)
	return !p.meter.lossy && now.Sub(p.TrustedAt()) > 10*congestionEcho && p.meter.queueing(now)
}
