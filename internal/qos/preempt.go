package qos

import (
	"slices"
	"time"
)

// preempt warns the parts that are still in the way after the pacing parts have slowed. A warned part is evicted once
// its grace is over.
func preempt(now time.Time, options PreemptionOptions, tables []*table) {
	grain := grainOf(tables)
	total := measure{single: true}
	for _, t := range tables {
		total.of = total.of.plus(t.Capacity)
		total.single = total.single && !slices.ContainsFunc(t.all, func(p *part) bool { return p.want[QueuePairs] > 0 })
	}
	convert := func(a Amount) Amount {
		if total.single {
			a[QueuePairs] = 0
		}
		return Amount{a[Bandwidth] / grain, a[QueuePairs]}
	}
	total.of = convert(total.of)
	r := newPreemptionRound(options, total)
	for _, t := range tables {
		if t.all != nil {
			t.preempt(now, r, convert)
		}
	}
}

// grainOf returns the largest unit of bandwidth that divides every amount, and a hundredth of every port. Overuse is
// rounded to this unit, so that a tiny overuse never costs a whole lease.
func grainOf(tables []*table) (grain int64) {
	include := func(a Amount) {
		for rest := a[Bandwidth]; rest != 0; {
			grain, rest = rest, grain%rest
		}
	}
	for _, t := range tables {
		include(Amount{t.Capacity[Bandwidth] / 100})
		for _, amount := range slices.Concat(t.guarantees, t.maxima) {
			include(amount)
		}
		for _, p := range t.all {
			include(p.want)
			include(p.held)
		}
	}
	return max(grain, 1)
}

// pending returns the demand that a queue may preempt for. The result is zero if the queue is below its guarantee and
// none of its parts could use more of that guarantee, since an eviction would not help.
func (t *table) pending(queue int) Amount {
	couldUseMore := func(p *part) bool {
		return t.fitsGuarantee(p) && !t.exceedsTarget(p) || p.admitted() && p.held != p.want
	}
	if t.dominated(t.guarantees[queue], t.held[queue]) || slices.ContainsFunc(t.parts[queue], couldUseMore) {
		return t.unmet(queue)
	}
	return Amount{}
}

func (t *table) preempt(now time.Time, r *preemptionRound, convert func(Amount) Amount) {
	root, nodes := t.snapshot(convert, t.pending)
	units, unitOf := make([][]*unit, len(nodes)), map[*part]*unit{}
	for _, p := range t.all {
		unitOf[p] = &unit{owner: p.Owner, amount: convert(p.held)}
		// A queue that has been slowed to its fair share can show overuse only through rounding.
		slowed := t.held[p.Queue].fits(t.fair[p.Queue]) && p.held != p.floor
		if p.admitted() && !slowed {
			units[p.Queue] = append(units[p.Queue], unitOf[p])
		}
	}
	tolerance := r.Tolerance
	if !t.held[len(t.Queues)].fits(t.Capacity) {
		tolerance = 0
	}
	r.pick(root, nodes, units, tolerance)

	picked := slices.DeleteFunc(slices.Clone(t.all), func(p *part) bool { return unitOf[p].grace == nil })
	victims := t.needed(picked)
	if !t.Observe && !slices.ContainsFunc(picked, func(p *part) bool { return victims[p] }) {
		picked = t.surplus()
		for _, p := range picked {
			unitOf[p].grace = &r.Grace
		}
		victims = t.needed(picked)
	}
	evicted := false
	for _, p := range t.all {
		switch grace := unitOf[p].grace; {
		case !p.admitted():
		case !victims[p]:
			p.state = Granted
			p.warning = warning{}
		case p.warning.issue(now, *grace):
			t.evict(p)
			evicted = true
		default:
			p.state = Warned
		}
	}
	if evicted {
		t.limit()
	}
}

// surplus returns the parts that must go for the rest to fit a port that has shrunk. Dominant shares can miss such
// parts, as they look at one resource. Queues beyond their guarantees lose parts first, newest first.
func (t *table) surplus() (parts []*part) {
	held := slices.Clone(t.held)
	for _, guaranteedToo := range []bool{false, true} {
		for _, p := range slices.Backward(t.all) {
			ancestors := t.ancestors[p.Queue]
			isGuaranteed := !guaranteedToo && held[p.Queue].fits(t.guarantees[p.Queue])
			if !p.admitted() || slices.Contains(parts, p) || isGuaranteed || t.within(held, ancestors) {
				continue
			}
			parts = append(parts, p)
			for _, q := range ancestors {
				held[q] = held[q].minus(p.held)
			}
		}
	}
	return parts
}

// needed tries the evictions on a copy of the port, and leaves out the victims that would be admitted again at once.
func (t *table) needed(victims []*part) map[*part]bool {
	if len(victims) == 0 {
		return nil
	}
	trial, copies := newTable(t.frame), map[*part]*part{}
	for _, p := range t.all {
		copies[p] = new(*p)
		if p.state == Warned {
			copies[p].state = Granted
		}
		trial.add(copies[p])
	}
	for _, p := range victims {
		copies[p].stop(Waiting)
	}
	trial.limit()
	trial.fill()
	needed := map[*part]bool{}
	for _, p := range victims {
		needed[p] = !copies[p].admitted()
	}
	return needed
}
