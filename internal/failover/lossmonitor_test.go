package failover

import (
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// A fakeWire decides the fate of each sample, in the order in which they are sent.
type fakeWire func(sample Sample) (passes bool)

// runTestRounds runs some test rounds over a wire, and reports whether the path was ever found lossy.
func runTestRounds(m *lossMonitor, testRounds int, wire fakeWire, delays SampleCounts) bool {
	for i := range testRounds {
		now := Epoch.Add(time.Duration(i) * 110 * time.Millisecond)
		m.begin(now, testRoundSize, true)
		counts := delays
		for m.round.sent < m.round.size {
			for _, sample := range m.round.appendNext(nil, 0) {
				if wire(sample) {
					counts.Add(sample)
				}
			}
		}
		m.conclude(now, counts)
		if m.lossy {
			return true
		}
	}
	return false
}

func randomLoss(random *rand.Rand, share float64) fakeWire {
	return func(Sample) bool { return random.Float64() >= share }
}

// bitErrors lose a share of the large samples, and far fewer of the small ones.
func bitErrors(random *rand.Rand, share float64) fakeWire {
	const sizeRatio = 18
	return func(sample Sample) bool {
		if sample.Large {
			return random.Float64() >= share
		}
		return random.Float64() < math.Pow(1-share, 1.0/sizeRatio)
	}
}

// policer models a token bucket that is empty for a share of the samples, and may have refilled for a follower.
func policer(random *rand.Rand, share float64) fakeWire {
	const admitsSmall = 0.9
	refills := 0.15 * (1 - share)
	var isEmpty bool
	return func(sample Sample) bool {
		if sample.Number < followerOffset {
			isEmpty = random.Float64() < share
		} else if random.Float64() < refills {
			isEmpty = false
		}
		return !isEmpty || !sample.Large && random.Float64() < admitsSmall
	}
}

func TestLossIsNotBlamedOnTheCableWhileAQueueShows(t *testing.T) {
	const best = 10 * time.Microsecond
	for name, c := range map[string]struct {
		delays SampleCounts
		lossy  bool
	}{
		"no queue":        {SampleCounts{Slowest: 3 * best}, true},
		"noise":           {SampleCounts{Slowest: 15 * best, Slow: 2}, true},
		"one long queue":  {SampleCounts{Slowest: time.Millisecond, Slow: 1}, false},
		"many short ones": {SampleCounts{Slowest: 15 * best, Slow: 25}, false},
	} {
		wire := randomLoss(rand.New(rand.NewPCG(1, 0)), 0.1)
		if lossy := runTestRounds(&lossMonitor{fastest: best}, roundsRemembered, wire, c.delays); lossy != c.lossy {
			t.Errorf("%s: lossy is %v", name, lossy)
		}
	}
}

func TestACableIsToldFromAPolicer(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		for _, share := range []float64{0.02, 0.1, 0.3, 0.5, 0.8} {
			if !runTestRounds(&lossMonitor{}, 12, randomLoss(random, share), SampleCounts{}) {
				t.Errorf("seed %d: a cable that loses %v is not lossy", seed, share)
			}
			if !runTestRounds(&lossMonitor{}, 100, bitErrors(random, share), SampleCounts{}) {
				t.Errorf("seed %d: a cable that loses %v of its large frames is not lossy", seed, share)
			}
			if runTestRounds(&lossMonitor{}, 200, policer(random, share), SampleCounts{}) {
				t.Errorf("seed %d: a policer that is empty %v of the time is lossy", seed, share)
			}
		}
	}
}

func TestADeadMemberOfATrunkIsFoundEvenBehindAQueue(t *testing.T) {
	for _, members := range []uint16{2, 4, 16, 64} {
		for dead := range members {
			m := &lossMonitor{}
			wire := func(sample Sample) bool {
				back := uint16(crc32.ChecksumIEEE(fmt.Append(nil, sample.SourcePort)) >> 8)
				return sample.SourcePort%members != dead && back%members != dead
			}
			if !runTestRounds(m, 6, wire, SampleCounts{Slowest: time.Second}) || !m.dropsFlows {
				t.Errorf("member %d of %d is not found", dead, members)
			}
			for range cleanRoundsToPass {
				runTestRounds(m, 1, func(Sample) bool { return true }, SampleCounts{})
			}
			if m.lossy {
				t.Errorf("member %d of %d is not cleared after its repair", dead, members)
			}
		}
	}
}

func TestAFabricThatAdmitsOnlyNicdsOwnPortIsStillMeasured(t *testing.T) {
	for share, want := range map[float64]bool{0: false, 0.1: true} {
		cable := randomLoss(rand.New(rand.NewPCG(1, 0)), share)
		wire := func(sample Sample) bool { return sample.SourcePort == 0 && cable(sample) }
		if lossy := runTestRounds(&lossMonitor{}, 30, wire, SampleCounts{}); lossy != want {
			t.Errorf("at a loss of %v, lossy is %v", share, lossy)
		}
	}
}
