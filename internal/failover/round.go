package failover

import (
	"time"

	"github.com/nicd/nicd/internal/cluster"
)

const (
	// A watch is a short round on a busy path. One that loses a sample leads to audits, which are long and quick.
	sampleRoundSize = 12
	testRoundSize   = 100
	// Every fourth sample is of full size.
	largeEvery = 4
	// A follower's number is its leader's plus this.
	followerOffset = 128

	// Source ports come from the dynamic range, so that the samples meet every member of a trunk or an ECMP group.
	firstSourcePort = 49152
	sourcePorts     = 16384
)

// A Sample is a probe that is counted and not waited for.
type Sample struct {
	Path   cluster.PathID
	Number uint8
	Large  bool
	// SourcePort is zero for nicd's own port.
	SourcePort uint16
}

// A SampleCounts is what has come back of a path's samples since it was last asked.
type SampleCounts struct {
	// Returned has a bit for each sample's number.
	Returned [4]uint64
	Slow     int
	Slowest  time.Duration
}

// Add notes that a sample has come back.
func (t *SampleCounts) Add(s Sample) { t.Returned[s.Number/64] |= 1 << (s.Number % 64) }

func (t *SampleCounts) has(number int) bool { return t.Returned[number/64]&(1<<(number%64)) != 0 }

// A round is a numbered series of samples. Between rounds its size is zero.
type round struct {
	size, sent int
	// variesPorts gives each sample the next source port, counted from portOffset.
	variesPorts bool
	portOffset  int
	// suspectPort, if it is not zero, is the source port of a quarter of the samples.
	suspectPort uint16
	// hasFollowers sends a large sample right behind each one. A full queue or an empty policer drops both, and a bad
	// cable seldom does.
	hasFollowers bool
}

func isLarge(number int) bool { return number%largeEvery == largeEvery-1 }

// testsSuspect picks small samples at uneven intervals, which no periodic burst can match.
func (r *round) testsSuspect(number int) bool {
	return r.suspectPort != 0 && number%largeEvery == number/largeEvery%(largeEvery-1)
}

func (r *round) sourcePort(number int) uint16 {
	switch {
	case !r.variesPorts:
		return 0
	case r.testsSuspect(number):
		return r.suspectPort
	}
	// The second term gives the small and the large samples every remainder of a power of two.
	return uint16(firstSourcePort + (r.portOffset+number+number/largeEvery)%sourcePorts)
}

// appendNext appends the round's next sample, and its follower if it has one.
func (r *round) appendNext(samples []Sample, path cluster.PathID) []Sample {
	leader := Sample{Path: path, Number: uint8(r.sent), Large: isLarge(r.sent), SourcePort: r.sourcePort(r.sent)}
	r.sent++
	samples = append(samples, leader)
	if r.hasFollowers {
		samples = append(samples, Sample{path, leader.Number + followerOffset, true, leader.SourcePort})
	}
	return samples
}

// A lossCount counts samples of one kind.
type lossCount struct{ sent, lost int }

func (s *lossCount) add(isLost bool) {
	s.sent++
	if isLost {
		s.lost++
	}
}

func (s lossCount) loss() float64 { return float64(s.lost) / float64(max(s.sent, 1)) }
func (s lossCount) isTotal() bool { return s.sent > 0 && s.lost == s.sent }

// An outcome is what a round has lost. Small leaves out the samples of the suspect port.
type outcome struct {
	small, large, suspect, followers lossCount
	// lone counts the lost samples whose follower came back.
	lone int
	// lostPort is the source port of a small sample that was lost, or zero.
	lostPort uint16
}

func (o *outcome) lost() int { return o.small.lost + o.large.lost + o.suspect.lost }

func (r *round) outcome(tally SampleCounts) (o outcome) {
	for number := range r.size {
		isLost := !tally.has(number)
		switch {
		case isLarge(number):
			o.large.add(isLost)
		case r.testsSuspect(number):
			o.suspect.add(isLost)
		default:
			o.small.add(isLost)
			if isLost {
				o.lostPort = r.sourcePort(number)
			}
		}
		if !r.hasFollowers {
			continue
		}
		isFollowerLost := !tally.has(number + followerOffset)
		o.followers.add(isFollowerLost)
		if isLost && !isFollowerLost {
			o.lone++
		}
	}
	return o
}

// expectedLone is how many lone losses a wire would have that loses each packet by chance.
func (o *outcome) expectedLone() float64 { return float64(o.lost()) * (1 - o.large.loss()) }

// losesAllLarge reports a loss that no policer explains. It points to a smaller MTU.
func (o *outcome) losesAllLarge() bool { return o.large.isTotal() && o.followers.isTotal() }
