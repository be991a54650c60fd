package qos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

var seeds = flag.Uint64("seeds", 100, "how many random histories each property test tries")

func seedCount() uint64 {
	if testing.Short() {
		return min(*seeds, 10)
	}
	return *seeds
}

type fakeLinks struct{ counts []int }

func (f *fakeLinks) ByPort() []int { return f.counts }
func (f *fakeLinks) AtHome() bool  { return f.counts[0] > 0 }

func (f *fakeLinks) Move(from, to int) bool {
	if from != 0 && to != 0 {
		f.counts[from], f.counts[to] = 0, f.counts[to]+f.counts[from]
	}
	return from != 0 && to != 0
}

type fixture struct {
	Pool
	ports []Port
	now   time.Time
}

func newFixture(guarantees ...float64) *fixture {
	f := &fixture{now: time.Unix(0, 0), ports: slices.Repeat([]Port{{Capacity: Amount{100_000}}}, 3)}
	f.PreemptionOptions = testOptions
	f.Minimum = Amount{1000}
	for i, guarantee := range guarantees {
		f.Queues = append(f.Queues, Queue{
			Name:        fmt.Sprint("q", i),
			Guaranteed:  Percent{"": guarantee},
			Max:         Percent{"": 100},
			Preemptible: true,
			Leaf:        true,
		})
	}
	return f
}

func (f *fixture) lease(queue int, percent int64, paces bool, counts ...int) *Lease {
	l := &Lease{
		Owner: fmt.Sprint(len(f.Leases)),
		Queue: queue,
		Want:  Amount{percent * 1000},
		Paces: paces,
		Links: &fakeLinks{counts},
	}
	f.Add(l, f.ports, false)
	f.Round(f.now, f.ports)
	return l
}

func (f *fixture) run(d time.Duration) (changes int) {
	for end := f.now.Add(d); f.now.Before(end); {
		f.now = f.now.Add(f.Interval)
		changes += len(f.Round(f.now, f.ports))
	}
	return changes
}

func want(t *testing.T, l *Lease, state State, percent int64) {
	t.Helper()
	if l.Grant.State != state || l.Grant.Amount[Bandwidth] != percent*1000 {
		t.Fatalf("lease %s has %+v, want %v with %d%%", l.Owner, l.Grant, state, percent)
	}
}

func TestWhatPacesIsSlowedAndIdleBandwidthIsLent(t *testing.T) {
	f := newFixture(75, 25)
	upload := f.lease(1, 100, true, 1)
	want(t, upload, Granted, 100)
	training := f.lease(0, 100, true, 1)
	want(t, upload, Granted, 25)
	want(t, training, Granted, 75)
	f.Remove(training)
	if f.run(time.Minute) != 1 {
		t.Error("more changed than the one lease")
	}
	want(t, upload, Granted, 100)
}

func TestWhatCannotPaceIsWarnedEvictedAndLetBack(t *testing.T) {
	f := newFixture(50, 50)
	old, young := f.lease(1, 50, false, 1), f.lease(1, 50, false, 1)
	owed := f.lease(0, 50, false, 1)
	want(t, young, Warned, 50)
	f.Remove(owed)
	f.run(time.Second)
	want(t, young, Granted, 50)

	owed = f.lease(0, 50, false, 1)
	f.run(9 * time.Second)
	want(t, young, Warned, 50)
	want(t, owed, Waiting, 0)
	f.run(time.Second)
	want(t, young, Evicted, 0)
	want(t, owed, Granted, 50)
	want(t, old, Granted, 50)
	f.Remove(owed)
	f.run(time.Second)
	want(t, young, Granted, 50)
}

// This test follows Hadoop's testExpireKill.
func TestWarningsAreGivenOnceAndEvictionsAfterTheGrace(t *testing.T) {
	f := newFixture(40, 40, 20)
	for i := range 110 {
		queue := []int{1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 0}[i/10]
		l := &Lease{Owner: fmt.Sprint(queue), Queue: queue, Want: Amount{1000}, Links: &fakeLinks{[]int{1}}}
		f.Add(l, f.ports, queue != 0)
	}
	for _, round := range []struct {
		at              time.Duration
		warned, evicted int
	}{{0, 10, 0}, {5 * time.Second, 0, 0}, {10001 * time.Millisecond, 0, 10}} {
		changed := map[[2]int]int{}
		for _, change := range f.Round(f.now.Add(round.at), f.ports) {
			changed[[2]int{change.Queue, int(change.Grant.State)}]++
		}
		warned, evicted := changed[[2]int{2, int(Warned)}], changed[[2]int{2, int(Evicted)}]
		if warned != round.warned || evicted != round.evicted || f.Standing(0, 1).Granted[Bandwidth] != 60_000 {
			t.Errorf("at %v, by queue and state: %v", round.at, changed)
		}
	}
}

// The first offer to the queue of higher priority can round to just under its guarantee. That queue then stays first in
// line.
func TestPriorityDoesNotEatASiblingsGuarantee(t *testing.T) {
	for lower := range int64(40) {
		for higher := range int64(40) {
			f := newFixture(float64(100-lower-higher), float64(lower+higher), float64(lower), float64(higher))
			f.Minimum = Amount{}
			f.Queues[1].Leaf = false
			f.Queues[2].Name = "q1.low"
			f.Queues[3].Name = "q1.high"
			f.Queues[3].Priority = 1
			f.Queues[0].Priority = 1
			f.lease(0, 100, true, 1)
			f.lease(3, 100, true, 1)
			if got := f.lease(2, 100, true, 1).Grant.Amount[Bandwidth]; got+5 < lower*1000 {
				t.Fatalf("%d%% beside %d%% got %d", lower, higher, got)
			}
		}
	}
}

func TestAnExemptQueueYieldsOnlyToAPortThatShrinks(t *testing.T) {
	f := newFixture(50, 50)
	f.Queues[0].Preemptible = false
	exempt, owed := f.lease(0, 100, true, 1), f.lease(1, 50, true, 1)
	f.run(time.Minute)
	want(t, exempt, Granted, 100)
	f.ports[0].Capacity = Amount{20_000}
	f.run(time.Second)
	want(t, exempt, Granted, 10)
	want(t, owed, Granted, 10)
}

func TestAnExemptQueueKeepsItsGuaranteeOfAPortThatShrinks(t *testing.T) {
	f := newFixture(50, 50)
	f.Queues[0].Preemptible = false
	exempt, borrower := f.lease(0, 20, true, 1), f.lease(1, 80, false, 1)
	f.ports[0].Capacity = Amount{50_000}
	f.run(time.Second)
	want(t, exempt, Granted, 20)
	want(t, borrower, Warned, 80)
}

func TestObservingPredictsNoEvictionOfAnExemptQueue(t *testing.T) {
	f := newFixture(50, 50)
	f.Observe = true
	f.Queues[0].Preemptible = false
	exempt := f.lease(0, 100, false, 1)
	f.lease(1, 50, false, 1)
	f.run(time.Minute)
	want(t, exempt, Granted, 100)
}

func TestADisplacedLeaseMovesToAPortThatCountsNoQueuePairs(t *testing.T) {
	f := newFixture(100)
	f.ports[1].Capacity[QueuePairs] = 10
	l := &Lease{Want: Amount{50_000, 16}, Links: &fakeLinks{[]int{0, 1, 0}}}
	f.Add(l, f.ports, false)
	f.run(time.Minute)
	want(t, l, Granted, 50)
}

func TestALeaseThatDoesNotComeDownIsEvictedUntilItDoes(t *testing.T) {
	f := newFixture(50, 50)
	liar := f.lease(1, 100, true, 1)
	liar.Rate = 100_000
	f.lease(0, 100, true, 1)
	f.run(6 * time.Second)
	want(t, liar, Warned, 50)
	f.run(time.Minute)
	want(t, liar, Evicted, 0)
	liar.Rate = 0
	f.run(time.Second)
	want(t, liar, Granted, 50)
}

func TestALeaseFollowsItsLinksAndTriesAnotherPort(t *testing.T) {
	f := newFixture(50, 50)
	resident, displaced := f.lease(0, 100, true, 0, 1), f.lease(1, 100, true, 4)
	displaced.Links = &fakeLinks{[]int{0, 1, 3}}
	f.run(time.Second)
	want(t, resident, Granted, 75)
	want(t, displaced, Granted, 100)

	f = newFixture(100, 0)
	f.lease(0, 100, false, 0, 1, 0)
	displaced = f.lease(1, 60, false, 0, 2, 0)
	f.run(time.Second)
	want(t, displaced, Granted, 60)
}

func TestLeasesOnTwoPortsDoNotWaitOnEachOther(t *testing.T) {
	f := newFixture(100)
	f.Queues[0].Max[""], f.Queues[0].Guaranteed[""], f.ports = 60, 60, f.ports[:2]
	blocker, first, second := f.lease(0, 30, false, 0, 1), f.lease(0, 80, false, 1, 1), f.lease(0, 60, false, 1, 1)
	f.Remove(blocker)
	f.run(time.Second)
	want(t, first, Granted, 80)
	want(t, second, Waiting, 0)
	if huge := f.lease(0, 70, false, 1); !strings.Contains(huge.Grant.Cause, "more than its queue may have") {
		t.Errorf("%+v", huge.Grant)
	}
}

func TestObservingHoldsNobodyToAnything(t *testing.T) {
	f := newFixture(50, 50)
	f.Observe = true
	borrower := f.lease(1, 100, false, 1)
	f.lease(0, 50, false, 1)
	f.run(time.Minute)
	want(t, borrower, Warned, 100)
}

func randomFixture(random *rand.Rand) *fixture {
	f := newFixture()
	f.Balance = random.IntN(4) == 0
	f.BalanceGrace = f.Grace
	if random.IntN(2) == 0 {
		f.ports = slices.Repeat([]Port{{Capacity: Amount{100_000, 100}}}, 3)
	}
	var grow func(parent string, left int)
	grow = func(parent string, left int) {
		for i := range 2 + random.IntN(2) {
			guarantee := random.IntN(left + 1)
			q := Queue{
				Name:       fmt.Sprint(parent, i),
				Guaranteed: Percent{"": float64(guarantee)},
				Max:        Percent{"": float64(min(100, guarantee+random.IntN(200)))},
				Priority:   random.IntN(2), Preemptible: true, Leaf: parent != "" || random.IntN(3) > 0,
			}
			f.Queues = append(f.Queues, q)
			left -= guarantee
			if !q.Leaf {
				grow(q.Name+".", guarantee)
			}
		}
	}
	grow("", 100)
	return f
}

func (f *fixture) disturb(random *rand.Rand, allPace bool) {
	counts := []int{random.IntN(3), random.IntN(2), random.IntN(2)}
	switch queue, kind := random.IntN(len(f.Queues)), random.IntN(4); {
	case len(f.Leases) > 0 && kind == 0:
		f.Remove(f.Leases[random.IntN(len(f.Leases))])
	case len(f.Leases) > 0 && kind == 1:
		f.Leases[random.IntN(len(f.Leases))].Links = &fakeLinks{counts}
	case f.Queues[queue].Leaf:
		l := &Lease{
			Owner: fmt.Sprint(random.IntN(4)),
			Queue: queue,
			Want:  Amount{1000 * (1 + random.Int64N(80))},
			Paces: allPace || random.IntN(2) == 0,
			Links: &fakeLinks{counts},
		}
		if !allPace {
			l.Want[QueuePairs] = random.Int64N(30)
		}
		f.Add(l, f.ports, false)
	}
}

func TestGrantsNeverExceedAPortOrAMaximumAndSettle(t *testing.T) {
	for seed := range seedCount() {
		random := rand.New(rand.NewPCG(seed, 0))
		f := randomFixture(random)
		for range 40 {
			f.disturb(random, false)
			f.run(time.Second)
			for port := range f.ports {
				for queue := range f.Queues {
					s := f.Standing(port, queue)
					if !s.Granted.fits(s.Max) || !f.Load(port).fits(f.ports[port].Capacity) {
						t.Fatalf("seed %d: %+v, and the port has %v", seed, s, f.Load(port))
					}
				}
			}
		}
		f.run(5 * time.Minute)
		if f.run(time.Minute) > 0 {
			t.Errorf("seed %d: grants still change", seed)
		}
	}
}

func TestGrantsComeDownToAPortThatShrinks(t *testing.T) {
	for seed := range seedCount() {
		random := rand.New(rand.NewPCG(seed, 0))
		f := randomFixture(random)
		for i, q := range f.Queues {
			parent := f.Find(q.Parent())
			f.Queues[i].Preemptible = random.IntN(2) == 0 && (parent < 0 || f.Queues[parent].Preemptible)
		}
		for range 20 {
			f.disturb(random, false)
			f.run(time.Second)
		}
		f.ports[0].Capacity[Bandwidth] = 1000 * (1 + random.Int64N(90))
		f.run(time.Minute)
		if !f.Load(0).fits(f.ports[0].Capacity) {
			t.Errorf("seed %d: a port of %v grants %v", seed, f.ports[0].Capacity, f.Load(0))
		}
	}
}

func TestRateLimitsNeverTakeAQueueBelowItsGuarantee(t *testing.T) {
	for seed := range seedCount() {
		random := rand.New(rand.NewPCG(seed, 0))
		f := randomFixture(random)
		f.Minimum = Amount{}
		for range 40 {
			f.disturb(random, true)
			f.run(time.Second)
			for port := range f.ports {
				for queue := range f.Queues {
					const rounding = 5
					s := f.Standing(port, queue)
					due := min(s.Asked[Bandwidth], s.Guarantee[Bandwidth])
					if f.Queues[queue].Leaf && s.Granted[Bandwidth]+rounding < due {
						t.Fatalf("seed %d: queue %s has %+v", seed, f.Queues[queue].Name, s)
					}
				}
			}
		}
	}
}
