// Package policy chooses a link's backups ahead of time: which paths are eligible, and how links spread over those
// paths. Every result depends only on the arguments, so both ends of a link, and a simulation, agree.
package policy

import (
	"cmp"
	"slices"
)

// A Ranking says how backups are ranked.
type Ranking struct {
	// ByQueue ranks by the length of the ports' queues, and not by delay.
	ByQueue bool
	// Best is Rank's k.
	Best int
}

// A Candidate is a backup that might be chosen.
type Candidate struct {
	Name   string
	Metric int // lower is better; the largest int if nothing has been measured
	// Far says that the candidate is on another NUMA node than the home path.
	Far  bool
	Dead bool
	// Slow says that another candidate is much faster.
	Slow bool
}

func (c Candidate) compare(other Candidate) int {
	return cmp.Or(compareBools(c.Slow, other.Slow), cmp.Compare(c.Metric, other.Metric), compareBools(c.Far, other.Far))
}

func compareBools(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// A Hint asks for the best few of the candidates whose indexes are in Among.
type Hint struct {
	Among []int
	Best  int
}

// Rank sorts the candidates' indexes into tiers: the hinted picks, if any; the best k live candidates; and then each
// group of candidates that tie. With k zero, the groups keep their given order, whichever candidates are dead.
func Rank(candidates []Candidate, k int, hints []Hint) (tiers [][]int) {
	order := make([]int, len(candidates))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int {
		if byMetric := candidates[a].compare(candidates[b]); byMetric != 0 || k == 0 {
			return byMetric
		}
		return cmp.Compare(candidates[a].Name, candidates[b].Name)
	})

	taken := make([]bool, len(candidates))
	// pick looks at the first count live candidates that pass a test, and takes those that are not yet taken.
	pick := func(count int, test func(int) bool) (picked []int) {
		for _, c := range order {
			if count > 0 && !candidates[c].Dead && test(c) {
				count--
				if !taken[c] {
					picked = append(picked, c)
					taken[c] = true
				}
			}
		}
		return picked
	}
	var hinted []int
	for _, hint := range hints {
		hinted = append(hinted, pick(hint.Best, func(c int) bool { return slices.Contains(hint.Among, c) })...)
	}
	slices.SortFunc(hinted, func(a, b int) int { return slices.Index(order, a) - slices.Index(order, b) })
	tiers = [][]int{hinted, pick(k, func(int) bool { return true })}

	for rest := slices.DeleteFunc(order, func(c int) bool { return taken[c] }); len(rest) > 0; {
		ties := 1
		for ties < len(rest) && candidates[rest[ties]].compare(candidates[rest[0]]) == 0 {
			ties++
		}
		tiers = append(tiers, rest[:ties])
		rest = rest[ties:]
	}
	return slices.DeleteFunc(tiers, func(tier []int) bool { return len(tier) == 0 })
}

// A Gauge turns a noisy measure into a grade that seldom changes. Each grade is four times the one before.
type Gauge struct {
	recent [4]int64
	next   uint8
	Grade  uint8
}

// Add takes a reading, and reports whether the grade has changed. Readings below least have the grade 0. The grade
// rises only if all recent readings are higher, and falls only when one reading is well below.
func (g *Gauge) Add(reading, least int64) bool {
	g.recent[g.next] = reading
	g.next = (g.next + 1) % uint8(len(g.recent))
	before, lowest := g.Grade, slices.Min(g.recent[:])
	for lowest>>(2*g.Grade) >= least {
		g.Grade++
	}
	for g.Grade > 0 && lowest>>(2*g.Grade-2) < least/2 {
		g.Grade--
	}
	return g.Grade != before
}
