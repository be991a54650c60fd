package failover

import "time"

// A loss test is the run of clean test rounds that a path must pass before a failback.
const (
	// testsAtOnce bounds the tests on one local port, so that each ends soon.
	testsAtOnce = 16
	// mostWaiting is how many paths one port can test in about 10 s. Any further paths skip the test once
	// passesToSkip paths, picked from all over the cluster, have passed in a row.
	mostWaiting  = 256
	passesToSkip = 64
)

// lossTests rations the loss tests of one local port's paths.
type lossTests struct {
	testRounds int // that are under way
	waiting    []*path
	// passes counts the tests passed in a row since the first of the waiting paths began to wait.
	passes int
	picks  int
}

// admit reports whether a path may have a test round now. If not, the path joins the waiting list.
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

// noteTestRound takes the result of a path's test round, and returns the paths that have stopped waiting.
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

// pick takes a path off the waiting list. Picks are far apart in the list, since neighbouring peers share a switch.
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

// requireLossTest asks for test rounds until a path has passed the loss test that it needs, and reports whether it has.
// Congestion never causes a failover, so it must not block a failback: a congested path passes 10 s after its
// hold-down, even if queues still spoil the test.
func (p *path) requireLossTest(now time.Time) bool {
	if !p.monitor.lossy && (p.monitor.cleanRounds >= cleanRoundsToPass || !p.needsLossTest) {
		p.needsLossTest = false
		return true
	}
	p.testWanted = p.testWanted || p.local.tests.admit(p)
	return !p.monitor.lossy && now.Sub(p.TrustedAt()) > 10*congestionLasts && p.monitor.queueing(now)
}
