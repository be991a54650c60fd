package failover

import "time"

// A loss test is the clean audits that a path must pass before a failback.
const (
	// testsAtOnce bounds the tests on one local port, so that each ends soon.
	testsAtOnce = 16
	// mostWaiting is how many paths one port can test in well under a minute. Any further ones skip the test once
	// passesToSkip others, picked from all over the cluster, have passed it in a row.
	mostWaiting  = 1024
	passesToSkip = 64
)

// lossTests rations the loss tests of one local port's paths.
type lossTests struct {
	testRounds int // that are under way
	waiting    []*path
	// passes have followed each other without a loss, since the first of the paths began to wait.
	passes int
	picks  int
}

// admit reports whether a path may have an audit now. If not, the path waits.
func (t *lossTests) admit(p *path) bool {
	hasBegun := p.monitor.cleanRounds > 0 || p.monitor.round.size == testRoundSize
	if hasBegun || t.testRounds < testsAtOnce {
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

// noteTestRound takes the result of a path's audit, and returns the waiting paths that should be looked at again.
func (t *lossTests) noteTestRound(p *path, lost int) (ready []*path) {
	switch {
	case lost > 0:
		t.passes = 0
	case p.monitor.cleanRounds == cleanRoundsToPass:
		t.passes++
	case p.monitor.cleanRounds < cleanRoundsToPass:
		return nil // the path keeps its turn
	}
	for len(t.waiting) > 0 {
		skipsTest := t.passes >= passesToSkip && len(t.waiting) > mostWaiting
		next := t.pick()
		if !next.awaitsTest {
			continue
		}
		next.awaitsTest = false
		ready = append(ready, next)
		if !skipsTest {
			break
		}
		next.needsLossTest = false
	}
	return ready
}

// pick takes a path off the waiting list. It goes in long strides, since neighbouring peers share a switch.
func (t *lossTests) pick() *path {
	const stride = 7919 // a prime
	t.picks++
	last := len(t.waiting) - 1
	at := t.picks * stride % len(t.waiting)
	picked := t.waiting[at]
	t.waiting[at] = t.waiting[last]
	t.waiting = t.waiting[:last]
	return picked
}

// lossTestPassed reports whether audits have cleared a path since it was last in trouble, and asks for them if not.
// Congestion never causes a failover, so it must not block a failback: a congested path passes after a wait.
func (p *path) lossTestPassed(now time.Time) bool {
	if !p.monitor.lossy && (p.monitor.cleanRounds >= cleanRoundsToPass || !p.needsLossTest) {
		p.needsLossTest = false
		return true
	}
	p.testWanted = p.testWanted || p.local.tests.admit(p)
	return !p.monitor.lossy && now.Sub(p.TrustedAt()) > 10*congestionLasts && p.monitor.queueing(now)
}
