package failover

import (
	"time"

	"github.com/nicd/nicd/linkstate"
)

const (
	sampleInterval = 10 * time.Millisecond
	testInterval   = time.Millisecond
	// Waking costs more than sending, so a sample round sends this many samples at a time.
	sampleBatch = 6
	// The node's budgets for all its paths.
	samplesPerSecond     = 2000
	testSamplesPerSecond = 10000
	// A path stays busy for this many probe intervals after traffic was last seen on it.
	busyIntervals = 3
	// testAgainAfter is the time between the test rounds of a lossy path. A result expires after twice this time.
	testAgainAfter = time.Second
)

// sample runs a path's loss monitor.
func (e *Engine) sample(now time.Time, p *path) {
	m := &p.monitor
	wanted := p.testWanted
	p.testWanted = false
	if !p.watched() || !p.is(linkstate.Alive) {
		e.abandonRound(p)
		p.awaitsTest = false
		m.lossHistory = 0
		m.fastest = 0 // the path may come back by another route, with another round-trip time
		m.forgetTests()
		p.needsLossTest = p.needsLossTest || p.is(linkstate.Dead)
		return
	}
	if m.round.size > 0 && m.round.sent == m.round.size && !now.Before(m.due) {
		wasTest := m.round.size == testRoundSize
		e.concludeRound(now, p)
		if wasTest || m.lossHistory != 0 {
			p.peer.wakeBy(now) // so that the links see the result, and ask for the next round
			return
		}
	}
	// A sample round lasts a minute if thousands of paths share the budget, and a link is waiting for the test.
	if wanted && m.round.size == sampleRoundSize && !m.isResting(now) {
		e.abandonRound(p)
	}
	if m.round.size == 0 {
		e.beginRound(now, p, wanted)
	}
	if m.round.sent < m.round.size && !now.Before(m.due) {
		e.sendSamples(now, p)
	}
	if m.round.size > 0 {
		p.peer.wakeBy(m.due)
	}
}

func (e *Engine) sendSamples(now time.Time, p *path) {
	count := sampleBatch
	interval := rateLimited(samplesPerSecond, e.rounds[sampleRoundSize], sampleInterval)
	if p.monitor.round.size == testRoundSize {
		count = 1
		interval = rateLimited(testSamplesPerSecond, e.rounds[testRoundSize], testInterval)
	}
	for range count {
		e.work.Samples = p.monitor.round.appendNext(e.work.Samples, p.id)
	}
	p.monitor.noteSent(now, time.Duration(count)*interval)
}

func (e *Engine) beginRound(now time.Time, p *path, testWanted bool) {
	m := &p.monitor
	// A peer that knows no labels reflects only what comes from nicd's own port.
	mayVaryPorts := p.link.peering.last.Decodes
	switch {
	case (testWanted || m.lossy || m.suspicious() || m.suspectPort != 0) && !m.isResting(now):
		m.begin(now, testRoundSize, mayVaryPorts)
	case !m.lossy && now.Sub(p.busy) < busyIntervals*e.intervals.poll:
		m.begin(now, sampleRoundSize, mayVaryPorts)
	default:
		return
	}
	e.countRound(p, 1)
	e.settings.SampleCounts(p.id, m.slowAfter()) // discards the late samples of the previous round
}

func (e *Engine) abandonRound(p *path) {
	if p.monitor.round.size > 0 {
		e.countRound(p, -1)
	}
	p.monitor.abandonRound()
}

// countRound notes that a path's round has begun, or has ended.
func (e *Engine) countRound(p *path, change int) {
	e.rounds[p.monitor.round.size] += change
	if p.monitor.round.size == testRoundSize {
		p.local.tests.testRounds += change
	}
}

func (e *Engine) concludeRound(now time.Time, p *path) {
	m := &p.monitor
	size, wasLossy := m.round.size, m.lossy
	e.countRound(p, -1)
	if now.Sub(m.testedAt) > 2*testAgainAfter && size == sampleRoundSize {
		m.forgetTests()
	}
	o := m.conclude(now, e.settings.SampleCounts(p.id, m.slowAfter()))
	p.local.probes.count(size, size-o.lost())
	if size == testRoundSize {
		for _, ready := range p.local.tests.noteTestRound(p, o.lost()) {
			e.woken = append(e.woken, ready.peer)
		}
	}
	if m.lossy == wasLossy {
		return
	}
	p.SetDegraded(now, m.lossy)
	if m.lossy {
		e.events.noteLoss(now, p)
	}
}

// seekCleanerPath asks for test rounds on the paths to which a link could move from its lossy one. It returns the path
// to move to, or nil.
func (l *link) seekCleanerPath() *path {
	if !l.active.monitor.lossy && !l.active.monitor.suspicious() {
		l.testing = false
		return nil
	}
	for _, p := range l.order {
		isMoreHeld := l.level(p) > l.level(l.active)
		if isMoreHeld && !l.active.monitor.severe() || l.proofFailed(p) {
			continue
		}
		if !p.monitor.lossy && !l.testing {
			p.monitor.forgetTests() // results from before this loss do not count
		}
		l.testing = true
		if !p.monitor.lossy && p.monitor.cleanRounds < cleanRoundsToPass {
			p.testWanted = true
		}
		// The two ends' measurements may disagree, so each move needs a test round that ended after the previous move.
		if l.active.monitor.lossy && p.monitor.cleanerThan(&l.active.monitor) && p.monitor.testedAt.After(l.since) {
			return p
		}
		if !p.monitor.lossy {
			break
		}
	}
	return nil
}

func (p *path) lossFault() Fault {
	m := &p.monitor
	switch {
	case m.testRounds == 0: // the peer measured the loss
		return p.faultOf(LossyAtPeer)
	case m.dropsFlows:
		return p.faultOf(LossyForFlows)
	case m.congestionAt.Equal(m.testedAt):
		return p.faultOf(LossyAndCongested)
	case m.largeLoss > 0.5 && m.smallLoss < m.largeLoss/10:
		return p.faultOf(LossyForLarge)
	}
	return Fault{Cause: Lossy, Path: p.name(), LossPercent: 100 * (3*m.smallLoss + m.largeLoss) / largeEvery}
}
