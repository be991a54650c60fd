package failover

import (
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// pace is how often routine work recurs. Each kind has a budget for the whole node,
// so in a large cluster intervals grow and the load does not.
type pace struct {
	probes      linkstate.Timing
	proof       time.Duration
	hello       time.Duration
	absentHello time.Duration
}

func paceFor(view *cluster.View, settings Settings) pace {
	return pace{
		probes: linkstate.Timing{
			Silence:  settings.Silence,
			Interval: within(1000, len(view.Pairs), 250*time.Millisecond),
			HoldDown: settings.HoldDown,
		},
		proof:       within(100, len(view.Pairs), 2*time.Second),
		hello:       within(200, len(view.Peers), time.Second),
		absentHello: within(200, len(view.Peers), 2*time.Second),
	}
}

// within is the interval at which each of count things may recur, under a budget for them all.
func within(perSecond, count int, least time.Duration) time.Duration {
	return max(least, time.Duration(count)*time.Second/time.Duration(perSecond))
}

// backoff doubles a wait for each try, up to a limit.
func backoff(first time.Duration, tries int, limit time.Duration) time.Duration {
	return min(first<<min(tries, 24), limit)
}

// agenda is a heap of the peers by when they are due, so that a step costs nothing for the others.
type agenda []*peer

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].due.Before(a[j].due) }

func (a agenda) Swap(i, j int) {
	a[i], a[j] = a[j], a[i]
	a[i].slot, a[j].slot = i, j
}

func (a *agenda) Push(x any) {
	p := x.(*peer)
	p.slot = len(*a)
	*a = append(*a, p)
}

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}
