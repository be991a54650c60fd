package failover

import (
	"time"

	"github.com/nicd/nicd/internal/cluster"
)

const (
	// A sample round is short, and runs on a busy path. A loss in one leads to test rounds, which are long and quick.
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

// SampleCounts is what has come back of a path's samples since the previous reading.
type SampleCounts struct {
	// Returned has a bit for each sample's number.
	Returned [4]uint64
	Slow     int
	Slowest  time.Duration
}

// Add notes that a sample has come back.
func (c *SampleCounts) Add(sample Sample) { c.Returned[sample.Number/64] |= 1 << (sample.Number % 64) }

func (c *SampleCounts) has(number int) bool { return c.Returned[number/64]&(1<<(number%64)) != 0 }

// A round is a numbered series of samples. Between rounds its size is zero.
type round struct {
	size, sent int
	// variesPorts gives each sample the next source port, counted from portOffset.
	variesPorts bool
	portOffset  int
	// suspectPort, unless zero, is the source port of a quarter of the samples.
	suspectPort uint16
	// hasFollowers sends a large sample, the follower, right behind each sample. A full queue or an empty policer drops
	// both, and a bad cable seldom does.
	hasFollowers bool
}

func isLarge(number int) bool { return number%largeEvery == largeEvery-1 }

// testsSuspect reports whether a sample uses the suspect port. The rule picks small samples at uneven intervals, which
// no periodic burst can match.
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

func (c *lossCount) add(isLost bool) {
	c.sent++
	if isLost {
		c.lost++
	}
}

func (c lossCount) loss() float64 { return float64(c.lost) / float64(max(c.sent, 1)) }
func (c lossCount) isTotal() bool { return c.sent > 0 && c.lost == c.sent }

// An outcome is what a round has lost. The count in small leaves out the samples of the suspect port.
type outcome struct {
	small, large, suspect, followers lossCount
	// lone counts the lost samples whose follower came back.
	lone int
	// lostPort is the source port of a small sample that was lost, or zero.
	lostPort uint16
}

func (o *outcome) lost() int { return o.small.lost + o.large.lost + o.suspect.lost }

func (r *round) outcome(counts SampleCounts) (o outcome) {
	for number := range r.size {
		isLost := !counts.has(number)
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
		isFollowerLost := !counts.has(number + followerOffset)
		o.followers.add(isFollowerLost)
		if isLost && !isFollowerLost {
			o.lone++
		}
	}
	return o
}

// expectedLone is how many lone losses a path would have if each packet were lost independently.
func (o *outcome) expectedLone() float64 { return float64(o.lost()) * (1 - o.large.loss()) }

// losesAllLarge reports whether every large sample was lost. No policer does that, but a smaller MTU does.
func (o *outcome) losesAllLarge() bool { return o.large.isTotal() && o.followers.isTotal() }
