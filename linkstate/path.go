package linkstate

import "time"

// Evidence is what the kernel saw on a path since the previous reading.
type Evidence struct {
	// Heard says that traffic arrived. Traffic clears a doubt, but shows only one direction and so revives no path.
	Heard bool
	// Answered says that a probe came back, after RTT.
	Answered bool
	RTT      time.Duration
}

// Timing sets how eagerly paths are probed.
type Timing struct {
	// Silence is the least time for which a busy path's probes go unanswered before it is dead.
	Silence time.Duration
	// Interval is the time between the probes of a path that is not in doubt.
	Interval time.Duration
	// HoldDown is how long a path must work after its first failure to be trusted again.
	HoldDown time.Duration
}

const (
	// A verdict counts missed probes and never elapsed time, since this process can stall too. A round begins with the
	// quick probes, which take QuickRound. If Silence is longer, the slow probes take the remainder.
	quickProbes = 4
	slowProbes  = 8
	// A path that has never answered is probed for over a second, which is enough for a second ARP request.
	missesToDieUntried = 10
	firstContactWait   = 5 * time.Millisecond
	// idleSilence is the least Silence of an idle path. With no traffic at stake, the verdict can outwait a long queue.
	idleSilence = 100 * time.Millisecond
	// A timer that is later than timerJitter was stalled. The network may have stalled too, so the delay is not made
	// up.
	timerJitter = 150 * time.Microsecond
	// maxLearntSilence limits what slow answers can add to the time to a verdict.
	maxLearntSilence = time.Second
)

// QuickRound is how long a path is probed before it is in serious doubt.
const QuickRound = 6500 * time.Microsecond

// A doubt is the reason why a path is being probed in a round.
type doubt uint8

const (
	noDoubt   doubt = iota
	idleDoubt       // a routine probe went unanswered
	busyDoubt       // traffic went unanswered
)

// A Path tracks the health of the path from one local port to one remote port.
//
// At Due or sooner, the caller calls Observe and then, if WantsProbe, sends a probe and calls Probed.
type Path struct {
	timing Timing
	state  pathState
	since  time.Time // when the state began, or the hold-down last began again
	flaps  FlapCount

	doubt        doubt
	doubtedSince time.Time
	misses       int
	lastMissed   time.Time // when the latest probe that missed was sent

	due      time.Time
	awaited  time.Time     // when the outstanding probe was sent, or zero
	asked    bool          // for an extra probe
	observed time.Time     // when Observe was last called
	answered time.Time     // the earliest time at which the latest answer can have arrived
	slowest  time.Duration // the longest recent round trip
}

// NewPath returns a path of unknown health that wants a probe at once.
func NewPath(now time.Time, timing Timing) Path {
	return Path{timing: timing, state: stateUntried, since: now, due: now, observed: now}
}

// SetTiming changes how eagerly the path is probed, from its next probe on.
func (p *Path) SetTiming(timing Timing) { p.timing = timing }

// Health returns the present verdict and the time when the verdict was reached.
func (p *Path) Health() (Health, time.Time) { return p.state.health(), p.since }

// Due is when the path next needs attention.
func (p *Path) Due() time.Time { return p.due }

// Observe takes new evidence, and reports whether a probe has just been counted as missed. The caller must read the
// clock before the evidence, so that an answer that came in time is never overlooked.
func (p *Path) Observe(now time.Time, evidence Evidence) (missed bool) {
	switch {
	case evidence.Answered:
		p.answered = p.observed
		p.slowest = max(evidence.RTT, p.slowest-p.slowest/8)
		p.enter(now, stateAlive)
		p.clearDoubt()
	case evidence.Heard && p.state != stateDead:
		p.clearDoubt()
	case !p.awaited.IsZero() && !now.Before(p.due):
		p.miss(now)
		missed = true
	}
	p.observed = now
	return missed
}

func (p *Path) clearDoubt() {
	if !p.awaited.IsZero() {
		p.due = p.awaited.Add(p.timing.Interval)
	}
	p.doubt = noDoubt
	p.doubtedSince = time.Time{}
	p.misses = 0
	p.awaited = time.Time{}
}

func (p *Path) miss(now time.Time) {
	p.lastMissed = p.awaited
	p.awaited = time.Time{}
	if p.state == stateAlive && p.doubt == noDoubt {
		p.beginDoubt(now, idleDoubt)
		return
	}
	p.misses++
	limit := p.roundSize()
	if p.doubt == noDoubt {
		limit = missesToDieUntried
	}
	if p.misses >= limit {
		p.die(now)
	}
}

// roundSize is how many probes in a row must miss before a path is dead.
func (p *Path) roundSize() int {
	if p.timing.Silence <= QuickRound {
		return quickProbes
	}
	return quickProbes + slowProbes
}

func (p *Path) isRoundOver() bool { return p.misses >= p.roundSize() }

func (p *Path) beginDoubt(now time.Time, level doubt) {
	if p.doubtedSince.IsZero() {
		p.doubtedSince = now
	}
	p.doubt = level
	p.misses = 0
	p.awaited = time.Time{}
	p.due = now
}

func (p *Path) die(now time.Time) {
	if p.doubtedSince.IsZero() {
		p.doubtedSince = now
	}
	p.enter(now, stateDead)
}

// Suspect starts a fast round of probes, unless one is under way.
// Evidence older than the suspicion must have been observed first.
func (p *Path) Suspect(now time.Time) {
	if p.doubt != busyDoubt || p.isRoundOver() {
		p.beginDoubt(now, busyDoubt)
	}
}

// Fail declares the path dead on other grounds than probes. Only an answer revives the path.
func (p *Path) Fail(now time.Time) {
	p.die(now)
	p.Suspect(now)
}

// Ask requests one extra probe. An answer confirms the path, but a miss is not counted.
func (p *Path) Ask() { p.asked = true }

// WantsProbe reports whether a probe should be sent now.
func (p *Path) WantsProbe(now time.Time) bool { return p.asked || !now.Before(p.due) }

// Probed records a probe: wanted is the time given to WantsProbe, and left is a time by which the probe had been sent.
// The wait for the answer starts at left, so that a stall in between cannot shorten the wait. Within a round, the wait
// is cut to make up for a timer that was slightly late.
func (p *Path) Probed(wanted, left time.Time) {
	p.asked = false
	if wanted.Before(p.due) {
		return
	}
	wait := p.wait()
	late := left.Sub(p.due)
	if p.doubt == busyDoubt && p.misses > 0 && !p.isRoundOver() && late < min(wait/2, timerJitter) {
		wait -= late
	}
	p.awaited = left
	p.due = left.Add(wait)
}

// wait is how long the next probe has for its answer.
func (p *Path) wait() time.Duration {
	silence := max(p.timing.Silence, min(2*p.slowest, maxLearntSilence))
	quick := silence
	if p.roundSize() > quickProbes {
		quick = min(max(QuickRound, 2*p.slowest), silence/2)
	}
	switch {
	case p.doubt == busyDoubt && p.misses >= quickProbes && !p.isRoundOver():
		return (silence - quick) / slowProbes
	case p.doubt == busyDoubt && p.state == stateAlive:
		// The first probe waits twice as long. Most doubts end with its answer, and the next doubt then begins before
		// any timer is due.
		return quick * time.Duration(max(2-p.misses, 1)) / (quickProbes + 1)
	case p.doubt == busyDoubt && !p.isRoundOver():
		return quick / quickProbes
	case p.doubt == idleDoubt && !p.isRoundOver():
		return max(silence, idleSilence) / time.Duration(p.roundSize())
	case p.state == stateAlive:
		return p.timing.Interval
	case p.state.health() == Unknown:
		return min(max(firstContactWait<<p.misses, silence/quickProbes), max(p.timing.Interval, silence))
	default:
		return min(firstContactWait<<min(p.misses, 16), p.timing.Interval)
	}
}

// Doubt returns since when the path has been in doubt or dead, or the zero time,
// and how many probes have missed in the present round.
func (p *Path) Doubt() (since time.Time, misses int) { return p.doubtedSince, p.misses }

// IsInSeriousDoubt reports whether the path is dead, or has missed all the quick probes of a round.
func (p *Path) IsInSeriousDoubt() bool {
	return p.state == stateDead || p.doubt != noDoubt && p.misses >= quickProbes
}

// AnsweredSince reports whether an answer is known to have arrived at t or later.
func (p *Path) AnsweredSince(t time.Time) bool { return !p.answered.Before(t) }

// SilentThrough reports whether a whole round of probes has missed, the last of them sent no earlier than t.
func (p *Path) SilentThrough(t time.Time) bool {
	return p.state == stateDead && p.isRoundOver() && !p.lastMissed.Before(t)
}
