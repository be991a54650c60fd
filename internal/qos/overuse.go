package qos

import (
	"math"
	"slices"
	"time"
)

// PreemptionOptions tune the taking back of what was lent.
type PreemptionOptions struct {
	// Interval lies between rounds, and Grace between a warning and its eviction.
	Interval, Grace time.Duration
	// PerRound is the part of all the ports that one round may take back, and Damping the part of a debt.
	PerRound, Damping float64
	// Tolerance is the excess over a guarantee that is left alone, as a part of that guarantee.
	Tolerance float64
	// Balance also takes from queues that have their guarantees for others that have theirs, after BalanceGrace.
	Balance      bool
	BalanceGrace time.Duration
	// Observe works everything out, and holds nobody to it.
	Observe bool
}

// A preemptionRound finds one round's victims on all the ports.
type preemptionRound struct {
	PreemptionOptions
	// total measures against the capacity of all the ports.
	total         measure
	budget, spent Amount
}

func newPreemptionRound(knobs PreemptionOptions, total measure) *preemptionRound {
	return &preemptionRound{PreemptionOptions: knobs, total: total, budget: total.of.times(knobs.PerRound, math.Floor)}
}

// assess turns the ideal shares of a queue's children into debts.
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
		case !q.exempt && m.compare(q.used, keep) > 0 && r.total.compare(q.used, q.guarantee.times(1+tolerance, math.Floor)) > 0:
			// Never to nothing, or a small budget would leave a debt unpaid for ever.
			owed := q.used.beyond(keep)
			q.overuse = owed.times(scale, math.Floor).atLeast(owed.atMost(Amount{1, 1})).times(r.Damping, m.round)
		}
	}
}

// A unit is something that a leaf holds, which can only be taken whole.
type unit struct {
	owner  string
	amount Amount
	// grace is set once it is picked.
	grace *time.Duration
}

// collect picks a leaf's units, which come oldest first, until its debt is paid. The newest owner pays first, with its newest unit.
func (r *preemptionRound) collect(overuse Amount, units []*unit, grace *time.Duration) {
	seniority := map[string]int{}
	for i, u := range slices.Backward(units) {
		if seniority[u.owner] = i; u.grace != nil {
			overuse = overuse.beyond(u.amount)
		}
	}
	units = slices.Clone(units)
	slices.SortStableFunc(units, func(a, b *unit) int { return seniority[a.owner] - seniority[b.owner] })
	for _, u := range slices.Backward(units) {
		affordable := r.spent == Amount{} || r.spent.plus(u.amount).fits(r.budget)
		if rest := overuse.beyond(u.amount); u.grace == nil && affordable && r.total.compare(rest, overuse) < 0 {
			overuse, u.grace, r.spent = rest, grace, r.spent.plus(u.amount)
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
	if pass(false, &r.Grace); r.Balance {
		pass(true, &r.BalanceGrace)
	}
}
