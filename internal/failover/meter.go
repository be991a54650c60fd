package failover

import (
	"math/bits"
	"time"
)

// A Tally is what has come back of a path's samples since it was last asked.
type Tally struct {
	Small, Large, Slow int
	Slowest            time.Duration
}

const (
	// A watch is a short round of samples on a busy path. One that loses any leads to audits, which are long and quick.
	watchSamples = 12
	auditSamples = 100
	// Every fourth sample is of full size.
	largeEvery = 4
	// A path is lossy when this many of its latest rounds lost something. One burst, however long, spoils at most two.
	roundsRemembered = 6
	roundsToCondemn  = 3
	// At 2% loss, one run of this many audits in 3,000 loses nothing.
	auditsToClear = 4

	leastGrace = 10 * time.Millisecond
	mostGrace  = time.Second
	// A round trip has met a queue if it took this many times the path's best, plus some slack. One that met
	// a long queue excuses all loss for a time. Short ones could be noise, so each excuses only one loss.
	queueFactor    = 3
	longQueue      = 300 * time.Microsecond
	shortQueue     = 50 * time.Microsecond
	congestionEcho = time.Second
)

// A meter measures a path's loss, in rounds: it sends some samples, waits for stragglers, and counts.
type meter struct {
	planned, sent int // in this round; planned is zero between rounds
	due           time.Time

	fastest time.Duration
	slowest time.Duration // in the last round
	// congested is when a long queue was last met, and excused when a loss was last put down to a queue of any length.
	congested, excused time.Time

	spoilt uint8 // bit n: the nth latest round lost something
	// cleanAudits have followed each other without loss, and audits have been made since the path was last in doubt.
	cleanAudits, audits int
	audited             time.Time
	smallLoss           float64
	largeLoss           float64
	lossy               bool
}

func (m *meter) loss() float64 { return max(m.smallLoss, m.largeLoss) }

// crippled reports whether so much is lost that to stay would be an outage.
func (m *meter) crippled() bool { return m.lossy && m.loss() > 0.5 }

func (m *meter) queueing(now time.Time) bool { return now.Sub(m.excused) < 2*congestionEcho }

// suspicious reports whether there has been loss that is neither explained nor confirmed.
func (m *meter) suspicious() bool { return m.spoilt != 0 && !m.lossy }

func (m *meter) begin(now time.Time, samples int) { m.planned, m.sent, m.due = samples, 0, now }

// abandonRound ends a round without a verdict.
func (m *meter) abandonRound() { m.planned = 0 }

// send counts a sample, and reports whether it is to be a large one.
func (m *meter) send(now time.Time, interval time.Duration) (large bool) {
	m.sent++
	if m.due = now.Add(interval); m.sent == m.planned {
		m.due = now.Add(max(interval, leastGrace, min(2*m.slowest, mostGrace)))
	}
	return m.sent%largeEvery == 0
}

func (m *meter) slowAfter() time.Duration { return queueFactor*m.fastest + shortQueue }

func (m *meter) noteRoundTrip(rtt time.Duration) {
	if m.fastest == 0 || rtt < m.fastest {
		m.fastest = rtt
	}
}

// conclude ends a round.
func (m *meter) conclude(now time.Time, tally Tally) {
	large := m.planned / largeEvery
	small, isAudit := m.planned-large, m.planned == auditSamples
	m.planned, m.slowest = 0, tally.Slowest
	if tally.Slowest > queueFactor*m.fastest+longQueue {
		m.congested = now
	}
	if isAudit {
		m.audited = now
	}
	lostSmall, lostLarge := max(small-tally.Small, 0), max(large-tally.Large, 0)
	lost := lostSmall+lostLarge > 0
	// A path that answers nothing is for the probes to judge.
	if lost && (tally.Small == 0 || now.Sub(m.congested) < congestionEcho) {
		m.spoilt, m.excused = 0, now
		return
	}

	if lost && tally.Slow >= min(lostSmall+lostLarge, (tally.Small+tally.Large)/2) {
		m.excused = now
		return
	}

	if m.spoilt = m.spoilt << 1 & (1<<roundsRemembered - 1); lost {
		m.spoilt, m.cleanAudits = m.spoilt|1, 0
	}
	if isAudit {
		weight := 1 / float64(min(m.audits+1, roundsRemembered))
		m.smallLoss += weight * (float64(lostSmall)/float64(small) - m.smallLoss)
		m.largeLoss += weight * (float64(lostLarge)/float64(large) - m.largeLoss)
		if m.audits++; !lost {
			m.cleanAudits++
		}
	}
	if m.cleanAudits >= auditsToClear {
		m.lossy, m.spoilt, m.smallLoss, m.largeLoss = false, 0, 0, 0
	} else if bits.OnesCount8(m.spoilt) >= roundsToCondemn {
		m.lossy = true
	}
}

// doubt forgets that the path was found clean, so that it has to be found so again.
func (m *meter) doubt() {
	if m.cleanAudits = 0; !m.lossy {
		m.audits = 0
	}
}

// cleanerThan reports whether audits have shown this path to be clearly the better one.
func (m *meter) cleanerThan(other *meter) bool {
	const audits, margin = 2, 4
	return m.audits >= audits && (m.cleanAudits >= audits || m.audits >= roundsRemembered && margin*m.loss() < other.loss())
}
