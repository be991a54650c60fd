package failover

import (
	"math"
	"math/bits"
	"time"
)

const (
	// A path is lossy when lossyRounds of its latest roundsRemembered rounds had loss. One burst spoils at most two.
	roundsRemembered = 6
	lossyRounds      = 3
	// The path must also have lost this many lone samples, whose followers came back.
	leastLoneLosses = 8
	// Loss is congestion if it has less than this share of the lone losses that random loss would give.
	leastLoneShare = 0.6
	// The counts of lone losses are halved at this size, so that they follow a change of cause.
	lossesRemembered = 64
	// A source port is dead once the chance that the other ports' loss explains its losses is below deadPortOdds.
	deadPortOdds = 1e-7
	// A trunk of two members that both directions cross loses three quarters of all round trips.
	mostLossBesideADeadPort = 0.9
	// cleanRoundsToPass test rounds in a row clear a path. At 2% loss, that happens by chance once in 3,000 tries.
	cleanRoundsToPass = 4
	// A fabric may admit only nicd's own source port. After a round with total loss, this many rounds use only that
	// port.
	fixedPortRounds = 8

	// The wait for a round's last samples lies between these.
	leastGrace = 10 * time.Millisecond
	mostGrace  = time.Second
	// A round trip has met a queue if it took queueFactor times the path's best, plus shortQueue or longQueue. After a
	// long queue, all loss counts as congestion for congestionLasts. A short queue could be noise, so each accounts for
	// only one lost sample.
	queueFactor     = 3
	longQueue       = 300 * time.Microsecond
	shortQueue      = 50 * time.Microsecond
	congestionLasts = time.Second
	// congestedRest is the time between a congested path's test rounds, which take bandwidth from the traffic.
	congestedRest = 3 * time.Second
)

// A lossMonitor measures a path's loss in rounds: send some samples, wait for the late ones, and count.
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
	// congested is when a long queue was last met. policed is when a test round last lost samples together with their
	// followers.
	congested, policed time.Time
	// congestionAt is when a loss was last put down to congestion of any kind.
	congestionAt time.Time
	// lone counts the lost samples whose followers came back, and expectedLone is how many random loss would give.
	lone, expectedLone float64

	lossHistory uint8 // bit n: the nth latest round lost something
	// cleanRounds counts the latest test rounds in a row without loss, and testRounds all since forgetTests.
	cleanRounds, testRounds int
	testedAt                time.Time
	smallLoss               float64
	largeLoss               float64
	lossy                   bool
	// dropsFlows says that the path is lossy because some source ports get nothing through.
	dropsFlows bool
}

func (m *lossMonitor) loss() float64 { return max(m.smallLoss, m.largeLoss) }

// severe reports whether so much is lost that staying on the path would be an outage.
func (m *lossMonitor) severe() bool { return m.lossy && (m.loss() > 0.5 || m.dropsFlows) }

// queueing reports whether a loss was recently put down to congestion.
func (m *lossMonitor) queueing(now time.Time) bool { return now.Sub(m.congestionAt) < congestedRest }

// suspicious reports whether there has been loss that is neither explained nor confirmed.
func (m *lossMonitor) suspicious() bool { return m.lossHistory != 0 && !m.lossy }

// isResting reports whether it is too soon for another test round.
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

// conclude ends a round, and updates the verdict on the path.
func (m *lossMonitor) conclude(now time.Time, counts SampleCounts) outcome {
	r, o := m.round, m.round.outcome(counts)
	m.abandonRound()
	m.slowest = counts.Slowest
	if counts.Slowest > queueFactor*m.fastest+longQueue {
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
	case o.lost() > 0 && m.isCongestion(now, r, o, counts.Slow):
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
	// Total loss is not counted either: probes judge a path that answers nothing.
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

// record adds a round to the path's history. Rounds whose loss was congestion are not recorded.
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
		m.lossy = false
		m.dropsFlows = false
		m.lossHistory = 0
		m.smallLoss, m.largeLoss = 0, 0
	} else if bits.OnesCount8(m.lossHistory) >= lossyRounds && m.lone >= leastLoneLosses {
		m.lossy = true
	}
}

// forgetTests forgets that the path was found clean, so that the path has to pass its test rounds again.
func (m *lossMonitor) forgetTests() {
	m.cleanRounds = 0
	if !m.lossy {
		m.testRounds = 0
	}
}

// cleanerThan reports whether test rounds have shown this path to lose clearly less than another.
func (m *lossMonitor) cleanerThan(other *lossMonitor) bool {
	const leastRounds, margin = 2, 4
	if m.testRounds < leastRounds {
		return false
	}
	losesFarLess := m.testRounds >= roundsRemembered && margin*m.loss() < other.loss()
	return m.cleanRounds >= leastRounds || losesFarLess
}
