package failover

import (
	"math"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// intervals is how often routine work recurs. Intervals grow with the cluster, and in a large one the load does not.
type intervals struct {
	// Routine work wakes nobody. It waits for its peer's visit, which comes once a sweep.
	poll        time.Duration
	probes      linkstate.Timing
	proof       time.Duration
	hello       time.Duration
	absentHello time.Duration
}

func intervalsFor(view *cluster.View, settings Settings) intervals {
	// A simulation gives a node only the peers that matter, but the pace of them all.
	_, nodes := view.Seat(view.Self.Name)
	pairs, peers := len(view.Paths)*(nodes-1)/max(len(view.Peers), 1), nodes-1
	poll := rateLimited(1000, pairs, scaleSqrt(250*time.Millisecond, pairs, 8))
	return intervals{
		poll: poll,
		probes: linkstate.Timing{
			Silence:  settings.Silence,
			Interval: poll * 7 / 8, // so that each visit finds a probe due
			HoldDown: settings.HoldDown,
		},
		proof:       rateLimited(100, pairs, scaleSqrt(2*time.Second, pairs, 4)),
		hello:       scaleSqrt(time.Second, peers, 2),
		absentHello: rateLimited(200, peers, 2*time.Second),
	}
}

// planPolls spreads the peers over a sweep in batches: waking costs more than a probe, but a failover may wait behind a batch.
func (e *Engine) planPolls(now time.Time) {
	const pathsInBatch = 64
	batches := len(e.paths)/pathsInBatch + 1
	for i, p := range e.peers {
		p.nextPoll = now.Add(e.intervals.poll * time.Duration(i*batches/len(e.peers)) / time.Duration(batches))
	}
}

// planHellos spreads the first hellos of a large cluster. Meeting a peer costs dozens of packets and routes,
// and the answers of thousands at once would overflow the socket faster than they could be asked for again.
// Peers that are present already come last.
func (e *Engine) planHellos(now time.Time) {
	const atOnce, perSecond, linksOfOne = 64, 400, 8
	met := 0
	for _, arePresent := range []bool{false, true} {
		for _, p := range e.peers {
			if p.isPresent() != arePresent {
				continue
			}
			p.helloBy(now.Add(rateLimited(perSecond, met-atOnce, 0)))
			p.tries = 0
			links := slices.DeleteFunc(slices.Clone(p.paths), func(path *path) bool { return !path.isCandidate() })
			met += max(len(links)/linksOfOne, 1)
		}
	}
}

func (e *Engine) nextPollOf(now time.Time, p *peer) time.Time {
	if late := now.Sub(p.nextPoll); late >= 0 {
		p.nextPoll = p.nextPoll.Add(late.Truncate(e.intervals.poll) + e.intervals.poll)
	}
	return p.nextPoll
}

// scaleSqrt lengthens an interval by the square root of how many times a count is a few, so that cost and delay share the growth.
func scaleSqrt(interval time.Duration, count, few int) time.Duration {
	return time.Duration(float64(interval) * math.Sqrt(max(1, float64(count)/float64(few))))
}

// rateLimited is the interval at which each of count things may recur, under a budget for them all.
func rateLimited(perSecond, count int, least time.Duration) time.Duration {
	return max(least, time.Duration(count)*time.Second/time.Duration(perSecond))
}

// backoff doubles a wait for each try, up to a limit.
func backoff(first time.Duration, tries int, limit time.Duration) time.Duration {
	return min(first<<min(tries, 24), limit)
}

// timerHeap is a heap of the peers by when they are due, so that a step costs nothing for the others.
type timerHeap []*peer

func (a timerHeap) Len() int           { return len(a) }
func (a timerHeap) Less(i, j int) bool { return a[i].due.Before(a[j].due) }

func (a timerHeap) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].slot, a[j].slot = i, j
}

func (a *timerHeap) Push(x any) {
	p := x.(*peer)
	p.slot = len(*a)
	*a = append(*a, p)
}

func (a *timerHeap) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}
