package qos

import (
	"slices"
	"time"
)

// preempt warns the parts that are in the way once all that pace have slowed, and evicts those whose grace is over.
func preempt(now time.Time, knobs PreemptionOptions, tables []*table) {
	grain, total := grainOf(tables), measure{single: true}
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
	r := newPreemptionRound(knobs, total)
	for _, t := range tables {
		if t.all != nil {
			t.preempt(now, r, convert)
		}
	}
}

// grainOf is the largest unit of bandwidth in which all is whole, and no port has fewer than a hundred.
// Debts are rounded to it, so that a sliver of one never costs a whole lease.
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

// pressing is what a queue waits for. That is nothing if it is below its guarantee and still none of it could be let in: evicting would be in vain.
func (t *table) pressing(queue int) Amount {
	if t.dominated(t.guarantees[queue], t.held[queue]) || slices.ContainsFunc(t.parts[queue], func(p *part) bool {
		return t.claims(p) && !t.speeding(p) || p.admitted() && p.held != p.want
	}) {
		return t.unmet(queue)
	}
	return Amount{}
}

func (t *table) preempt(now time.Time, r *preemptionRound, convert func(Amount) Amount) {
	root, nodes := t.snapshot(convert, t.pressing)
	units, unitOf := make([][]*unit, len(nodes)), map[*part]*unit{}
	for _, p := range t.all {
		unitOf[p] = &unit{owner: p.Owner, amount: convert(p.held)}
		// A queue that has been slowed to its fair share owes nothing but rounding.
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
			p.state, p.warning = Granted, warning{}
		case p.warning.press(now, *grace):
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

// surplus is what must go for the rest to fit a port that has shrunk. Dominant shares can miss that, as they look at one resource.
// Queues beyond their guarantees pay first, each with its newest.
func (t *table) surplus() (parts []*part) {
	held := slices.Clone(t.held)
	for _, guaranteedToo := range []bool{false, true} {
		for _, p := range slices.Backward(t.all) {
			lineage := t.ancestors[p.Queue]
			if !p.admitted() || slices.Contains(parts, p) || !guaranteedToo && held[p.Queue].fits(t.guarantees[p.Queue]) || t.within(held, lineage) {
				continue
			}
			parts = append(parts, p)
			for _, q := range lineage {
				held[q] = held[q].minus(p.held)
			}
		}
	}
	return parts
}

// needed tries the evictions on a copy of the port, and leaves out the victims that would be let straight back in.
func (t *table) needed(victims []*part) map[*part]bool {
	if len(victims) == 0 {
		return nil
	}
	trial, copies := newTable(t.frame), map[*part]*part{}
	for _, p := range t.all {
		if copies[p] = new(*p); p.state == Warned {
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
