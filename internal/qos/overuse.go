package qos

import (
	"math"
	"slices"
	"time"
)

// PreemptionOptions tune how capacity that was lent is taken back.
type PreemptionOptions struct {
	// Interval is the time between rounds, and Grace the time between a warning and the eviction.
	Interval, Grace time.Duration
	// PerRound is the fraction of all ports that one round may take back, and Damping the fraction of a queue's
	// overuse.
	PerRound, Damping float64
	// Tolerance is the excess over a guarantee that is left alone, as a fraction of that guarantee.
	Tolerance float64
	// Balance also preempts, after BalanceGrace, for a queue that has its guarantee but not its fair share.
	Balance      bool
	BalanceGrace time.Duration
	// Observe computes every grant, and enforces none.
	Observe bool
}

// A preemptionRound finds one round's victims on all the ports.
type preemptionRound struct {
	PreemptionOptions
	// total measures against the capacity of all the ports.
	total         measure
	budget, spent Amount
}

func newPreemptionRound(options PreemptionOptions, total measure) *preemptionRound {
	return &preemptionRound{
		PreemptionOptions: options,
		total:             total,
		budget:            total.of.times(options.PerRound, math.Floor),
	}
}

// assess sets the overuse of each leaf under parent, from the ideal shares.
func (r *preemptionRound) assess(parent *node, tolerance float64) {
	m := r.total.against(parent.ideal)
	var need Amount
	for _, q := range parent.children {
		need = need.plus(m.greater(q.used.minus(q.ideal), Amount{}))
	}
	scale := 1.0
	if m.compare(need, r.budget) > 0 {
		scale = m.ratio(r.budget, need)
	}
	for _, q := range parent.children {
		q.overuse = Amount{}
		keep := m.greater(q.ideal, m.lesser(q.demand(), q.guarantee))
		switch {
		case q.children != nil:
			r.assess(q, tolerance)
		case q.exempt:
		case m.compare(q.used, keep) > 0 && r.total.compare(q.used, q.guarantee.times(1+tolerance, math.Floor)) > 0:
			// The overuse is never scaled to zero, or a small budget would never take anything back.
			owed := q.used.beyond(keep)
			q.overuse = owed.times(scale, math.Floor).atLeast(owed.atMost(Amount{1, 1})).times(r.Damping, m.round)
		}
	}
}

// A unit is something that a leaf holds, which can only be taken whole.
type unit struct {
	owner  string
	amount Amount
	// grace is set once the unit is picked as a victim.
	grace *time.Duration
}

// collect picks victims among a leaf's units, which come oldest first, until they cover the overuse. The newest owner's
// newest unit is picked first.
func (r *preemptionRound) collect(overuse Amount, units []*unit, grace *time.Duration) {
	seniority := map[string]int{}
	for i, u := range slices.Backward(units) {
		seniority[u.owner] = i
		if u.grace != nil {
			overuse = overuse.beyond(u.amount)
		}
	}
	units = slices.Clone(units)
	slices.SortStableFunc(units, func(a, b *unit) int { return seniority[a.owner] - seniority[b.owner] })
	for _, u := range slices.Backward(units) {
		affordable := r.spent == Amount{} || r.spent.plus(u.amount).fits(r.budget)
		if rest := overuse.beyond(u.amount); u.grace == nil && affordable && r.total.compare(rest, overuse) < 0 {
			overuse = rest
			u.grace = grace
			r.spent = r.spent.plus(u.amount)
		}
	}
}

// pick marks the victims of one port, given the units of each of its leaves.
func (r *preemptionRound) pick(root *node, leaves []*node, units [][]*unit, tolerance float64) {
	pass := func(lending bool, grace *time.Duration) {
		root.solve(r.total, lending)
		r.assess(root, tolerance)
		for i, leaf := range leaves {
			if leaf.overuse != (Amount{}) {
				r.collect(leaf.overuse, units[i], grace)
			}
		}
	}
	pass(false, &r.Grace)
	if r.Balance {
		pass(true, &r.BalanceGrace)
	}
}
