package failover

import (
	"math"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// intervals says how often routine work recurs. The intervals grow with the cluster, so that the load stays bounded.
type intervals struct {
	// poll is the time between a peer's routine steps. Routine work sets no timer, and waits for the next such step.
	poll        time.Duration
	probes      linkstate.Timing
	proof       time.Duration
	hello       time.Duration
	absentHello time.Duration
}

func intervalsFor(view *cluster.View, settings Settings) intervals {
	// A simulation gives a node only the peers that matter, so the counts are scaled up to the whole cluster.
	_, nodes := view.Seat(view.Self.Name)
	peers := nodes - 1
	pairs := len(view.Paths) * peers / max(len(view.Peers), 1)
	poll := rateLimited(1000, pairs, scaleSqrt(250*time.Millisecond, pairs, 8))
	return intervals{
		poll: poll,
		probes: linkstate.Timing{
			Silence:  settings.Silence,
			Interval: poll * 7 / 8, // so that each poll finds a probe due
			HoldDown: settings.HoldDown,
		},
		proof:       rateLimited(100, pairs, scaleSqrt(2*time.Second, pairs, 4)),
		hello:       scaleSqrt(time.Second, peers, 2),
		absentHello: rateLimited(200, peers, 2*time.Second),
	}
}

// planPolls spreads the peers over the poll interval in batches. Waking costs more than a probe, which favours large
// batches, but a failover may have to wait behind a batch.
func (e *Engine) planPolls(now time.Time) {
	const pathsInBatch = 64
	batches := len(e.paths)/pathsInBatch + 1
	for i, p := range e.peers {
		p.nextPoll = now.Add(e.intervals.poll * time.Duration(i*batches/len(e.peers)) / time.Duration(batches))
	}
}

func (e *Engine) nextPollOf(now time.Time, p *peer) time.Time {
	if late := now.Sub(p.nextPoll); late >= 0 {
		p.nextPoll = p.nextPoll.Add(late.Truncate(e.intervals.poll) + e.intervals.poll)
	}
	return p.nextPoll
}

// scaleSqrt returns interval × √(count/base), and at least interval. Load and detection time then each grow as √n.
func scaleSqrt(interval time.Duration, count, base int) time.Duration {
	return time.Duration(float64(interval) * math.Sqrt(max(1, float64(count)/float64(base))))
}

// rateLimited returns the interval at which each of count tasks may recur so that all stay within perSecond. The result
// is never below least.
func rateLimited(perSecond, count int, least time.Duration) time.Duration {
	return max(least, time.Duration(count)*time.Second/time.Duration(perSecond))
}

// backoff doubles a wait for each try, up to a limit.
func backoff(first time.Duration, tries int, limit time.Duration) time.Duration {
	return min(first<<min(tries, 24), limit)
}

// A timerHeap orders the peers by when they are due, so that a step costs nothing for a peer that is not due.
type timerHeap []*peer

func (h timerHeap) hasDue(now time.Time) bool { return len(h) > 0 && !h[0].due.After(now) }

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].due.Before(h[j].due) }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].slot, h[j].slot = i, j
}

func (h *timerHeap) Push(x any) {
	p := x.(*peer)
	p.slot = len(*h)
	*h = append(*h, p)
}

func (h *timerHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
