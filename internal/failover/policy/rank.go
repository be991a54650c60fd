// Package policy chooses a link's backups ahead of time: which are eligible, and how links spread over them.
// Its answers depend only on its arguments, so both ends of a link, and a simulation, reach the same.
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
	Metric int // the largest there is, if it has not been measured
	// Far: it is on another NUMA node than the home.
	Far, Dead bool
	// Slow: another candidate is much faster.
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

// A Hint asks for the best few of some candidates, which it names by their indexes.
type Hint struct {
	Among []int
	Best  int
}

// Rank sorts the candidates' indexes into tiers: the hinted picks, if any; the best k that live; and then each group that ties.
// With k zero there are only the hinted and the groups, which keep their given order and do not change with what lives.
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
	// pick takes the first few of the order that live and pass a test, unless they are taken already.
	pick := func(count int, test func(int) bool) (picked []int) {
		for _, c := range order {
			if count > 0 && !candidates[c].Dead && test(c) {
				if count--; !taken[c] {
					picked, taken[c] = append(picked, c), true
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
		tiers, rest = append(tiers, rest[:ties]), rest[ties:]
	}
	return slices.DeleteFunc(tiers, func(tier []int) bool { return len(tier) == 0 })
}

// A Gauge turns a noisy measure into a grade that seldom changes. Each grade is four times the one before.
type Gauge struct {
	recent [4]int64
	next   uint8
	Grade  uint8
}

// Add takes a reading, and reports whether the grade has changed. Readings below least have the grade 0.
// The grade rises only if all the latest readings are above it, and falls only once one is well below.
func (g *Gauge) Add(reading, least int64) bool {
	g.recent[g.next], g.next = reading, (g.next+1)%uint8(len(g.recent))
	before, lowest := g.Grade, slices.Min(g.recent[:])
	for lowest>>(2*g.Grade) >= least {
		g.Grade++
	}
	for g.Grade > 0 && lowest>>(2*g.Grade-2) < least/2 {
		g.Grade--
	}
	return g.Grade != before
}
