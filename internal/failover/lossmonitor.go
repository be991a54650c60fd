package failover

import (
	"math"
	"math/bits"
	"time"
)

const (
	// A path is lossy when this many of its latest rounds lost something. One burst, however long, spoils at most two.
	roundsRemembered = 6
	lossyRounds      = 3
	// The path must also have lost this many lone samples, whose followers came back.
	leastLoneLosses = 8
	// Congestion has less than this share of the lone losses that chance would give.
	leastLoneShare = 0.6
	// The counts of lone losses are halved at this size, so that they follow a change of cause.
	lossesRemembered = 64
	// A source port is dead once the other ports' loss would explain its own less often than this.
	deadPortOdds = 1e-7
	// A trunk of two members that both directions cross loses three quarters of all round trips.
	mostLossBesideADeadPort = 0.9
	// At 2% loss, one run of this many audits in 3,000 loses nothing.
	cleanRoundsToPass = 4
	// A fabric may admit only nicd's own source port. After a round that nothing survives, this many use no other.
	fixedPortRounds = 8

	leastGrace = 10 * time.Millisecond
	mostGrace  = time.Second
	// A round trip has met a queue if it took this many times the path's best, plus some slack. One that met
	// a long queue excuses all loss for a time. Short ones could be noise, so each excuses only one loss.
	queueFactor     = 3
	longQueue       = 300 * time.Microsecond
	shortQueue      = 50 * time.Microsecond
	congestionLasts = time.Second
	// congestedRest lies between the audits of a congested path, since they take bandwidth from its traffic.
	congestedRest = 3 * time.Second
)

// A lossMonitor measures a path's loss, in rounds: it sends some samples, waits for stragglers, and counts.
type lossMonitor struct {
	round round
	due   time.Time
	// fixedRoundsLeft, portOffset and suspectPort are for the next rounds' source ports.
	fixedRoundsLeft, portOffset int
	suspectPort                 uint16
	// suspectLosses counts the suspect port's samples, while none of them has come back.
	suspectLosses int

	fastest time.Duration
	slowest time.Duration // in the last round
	// congested is when a long queue was last met, and policed when an audit's losses last came in pairs.
	congested, policed time.Time
	// congestionAt is when a loss was last put down to congestion of any kind.
	congestionAt time.Time
	// lone counts lone losses, and expectedLone those that chance would give.
	lone, expectedLone float64

	lossHistory uint8 // bit n: the nth latest round lost something
	// cleanRounds have followed each other without loss, and audits have been made since the path was last in doubt.
	cleanRounds, testRounds int
	testedAt                time.Time
	smallLoss               float64
	largeLoss               float64
	lossy                   bool
	// dropsFlows says that the path is lossy because some source ports get nothing through.
	dropsFlows bool
}

func (m *lossMonitor) loss() float64 { return max(m.smallLoss, m.largeLoss) }

// severe reports whether so much is lost that to stay would be an outage.
func (m *lossMonitor) severe() bool { return m.lossy && (m.loss() > 0.5 || m.dropsFlows) }

func (m *lossMonitor) queueing(now time.Time) bool { return now.Sub(m.congestionAt) < congestedRest }

// suspicious reports whether there has been loss that is neither explained nor confirmed.
func (m *lossMonitor) suspicious() bool { return m.lossHistory != 0 && !m.lossy }

// isResting reports whether it is too soon for another audit.
func (m *lossMonitor) isResting(now time.Time) bool {
	if m.lossy && m.lossHistory&1 != 0 {
		return now.Sub(m.testedAt) < testAgainAfter
	}
	return m.queueing(now) && !m.suspicious() && m.suspectLosses == 0 && now.Sub(m.testedAt) < congestedRest
}

func (m *lossMonitor) begin(now time.Time, size int, mayVaryPorts bool) {
	m.round = round{size: size, variesPorts: mayVaryPorts && m.fixedRoundsLeft == 0, portOffset: m.portOffset}
	if size == testRoundSize {
		m.round.hasFollowers = m.lossHistory != 0 || m.lossy || m.queueing(now)
	}
	if size == testRoundSize && m.round.variesPorts {
		m.round.suspectPort = m.suspectPort
	}
	m.fixedRoundsLeft = max(m.fixedRoundsLeft-1, 0)
	m.portOffset = (m.portOffset + size + size/largeEvery) % sourcePorts
	m.due = now
}

// abandonRound ends a round without a verdict.
func (m *lossMonitor) abandonRound() { m.round = round{} }

// noteSent sets the time of the round's next samples, or of its end.
func (m *lossMonitor) noteSent(now time.Time, interval time.Duration) {
	if m.round.sent == m.round.size {
		interval = max(interval, leastGrace, min(2*m.slowest, mostGrace))
	}
	m.due = now.Add(interval)
}

func (m *lossMonitor) slowAfter() time.Duration { return queueFactor*m.fastest + shortQueue }

func (m *lossMonitor) noteRoundTrip(rtt time.Duration) {
	if m.fastest == 0 || rtt < m.fastest {
		m.fastest = rtt
	}
}

// conclude ends a round.
func (m *lossMonitor) conclude(now time.Time, tally SampleCounts) outcome {
	r, o := m.round, m.round.outcome(tally)
	m.abandonRound()
	m.slowest = tally.Slowest
	if tally.Slowest > queueFactor*m.fastest+longQueue {
		m.congested = now
	}
	if r.size == testRoundSize {
		m.testedAt = now
	}
	m.pickSourcePorts(r, o)
	switch {
	case m.hasDeadPort(o):
		m.record(r, o)
		m.lossy = true
		m.dropsFlows = true
	case o.lost() > 0 && m.isCongestion(now, r, o, tally.Slow):
		m.congestionAt = now
	default:
		m.record(r, o)
		m.judge()
	}
	return o
}

func (m *lossMonitor) pickSourcePorts(r round, o outcome) {
	switch {
	case r.variesPorts && o.lost() == r.size:
		m.fixedRoundsLeft = fixedPortRounds
	case o.suspect.isTotal() && o.small.loss() < mostLossBesideADeadPort:
		m.suspectLosses += o.suspect.lost
	case r.size == testRoundSize || m.suspectPort == 0:
		m.suspectPort = o.lostPort
		m.suspectLosses = 0
	}
}

func (m *lossMonitor) hasDeadPort(o outcome) bool {
	chance := math.Pow(max(o.small.loss(), 0.5), float64(m.suspectLosses))
	return o.suspect.isTotal() && chance < deadPortOdds
}

// isCongestion reports whether a round's loss is put down to congestion.
func (m *lossMonitor) isCongestion(now time.Time, r round, o outcome, slow int) bool {
	// A path that answers nothing is for the probes to judge.
	if o.lost() == r.size || now.Sub(m.congested) < congestionLasts {
		m.lossHistory = 0
		return true
	}
	if slow >= min(o.lost(), (r.size-o.lost())/2) {
		return true
	}
	if !r.hasFollowers {
		return now.Sub(m.policed) < congestedRest
	}
	m.countLosses(o)
	if m.lone >= leastLoneShare*m.expectedLone {
		return false
	}
	m.policed = now
	m.lossHistory = 0
	return true
}

func (m *lossMonitor) countLosses(o outcome) {
	for max(m.lone, m.expectedLone) >= lossesRemembered {
		m.lone /= 2
		m.expectedLone /= 2
	}
	m.lone += float64(o.lone)
	m.expectedLone += o.expectedLone()
	if o.losesAllLarge() {
		m.lone += float64(o.lost())
	}
}

// record adds a round that is not excused to the path's history.
func (m *lossMonitor) record(r round, o outcome) {
	m.lossHistory = m.lossHistory << 1 & (1<<roundsRemembered - 1)
	if o.lost() > 0 {
		m.lossHistory |= 1
		m.cleanRounds = 0
	}
	if r.size != testRoundSize {
		return
	}
	weight := 1 / float64(min(m.testRounds+1, roundsRemembered))
	m.smallLoss += weight * (o.small.loss() - m.smallLoss)
	m.largeLoss += weight * (o.large.loss() - m.largeLoss)
	m.testRounds++
	if o.lost() == 0 {
		m.cleanRounds++
	}
}

func (m *lossMonitor) judge() {
	if m.cleanRounds >= cleanRoundsToPass && m.lossy {
		m.lone, m.expectedLone = 0, 0
	}
	if m.cleanRounds >= cleanRoundsToPass {
		m.lossy, m.dropsFlows = false, false
		m.lossHistory = 0
		m.smallLoss, m.largeLoss = 0, 0
	} else if bits.OnesCount8(m.lossHistory) >= lossyRounds && m.lone >= leastLoneLosses {
		m.lossy = true
	}
}

// doubt forgets that the path was found clean, so that it has to be found so again.
func (m *lossMonitor) doubt() {
	if m.cleanRounds = 0; !m.lossy {
		m.testRounds = 0
	}
}

// cleanerThan reports whether audits have shown this path to be clearly the better one.
func (m *lossMonitor) cleanerThan(other *lossMonitor) bool {
	const testRounds, margin = 2, 4
	return m.testRounds >= testRounds && (m.cleanRounds >= testRounds || m.testRounds >= roundsRemembered && margin*m.loss() < other.loss())
}
