package qos

import "slices"

// fitsGuarantee reports whether a part waits, and could be admitted within its queue's guarantee.
func (t *table) fitsGuarantee(p *part) bool {
	return !p.admitted() && t.dominated(t.held[p.Queue].plus(p.floor), t.guarantees[p.Queue])
}

func (t *table) dominated(a, by Amount) bool {
	return measure{t.Capacity, t.Capacity[QueuePairs] == 0}.compare(a, by) <= 0
}

// fill hands out the port's room: first within guarantees, then within fair shares, and then to any part. A part is not
// admitted beyond its guarantee if preemption would only evict the part again.
func (t *table) fill() {
	admit := func(test func(*part) bool) {
		for _, p := range t.all {
			// A part that was evicted for exceeding its grant stays out until it reports a lower rate.
			if !p.admitted() && !p.deferred && !t.exceedsTarget(p) && test(p) && p.floor.fits(t.room(p.Queue)) {
				p.state = Granted
				t.hold(p, p.floor)
			}
		}
	}
	t.slow()
	admit(t.fitsGuarantee)
	t.raise(t.guaranteedTarget)
	owed := slices.ContainsFunc(t.all, func(p *part) bool {
		return p.state == Warned || t.fitsGuarantee(p) && !t.exceedsTarget(p)
	})
	admit(func(p *part) bool {
		_, hasTarget := t.targets[p]
		return hasTarget && !owed && !t.churns(p)
	})
	t.raise(t.target)
	admit(func(p *part) bool { return !owed && !t.churns(p) })
	t.raise(func(p *part) int64 { return p.want[Bandwidth] })
}

// churns reports whether a part has been evicted twice under the same demands. Whole leases cannot always fit the fair
// shares, so such a part is admitted only within its guarantee until the demands change.
func (t *table) churns(p *part) bool { return p.evictions >= 2 && p.demands == t.demands }

func (t *table) evict(p *part) {
	if p.demands != t.demands {
		p.evictions = 0
		p.demands = t.demands
	}
	p.evictions++
	p.stop(Evicted)
}

func (t *table) target(p *part) int64 { return t.targets[p] }

func (t *table) guaranteedTarget(p *part) int64 {
	spare := t.guarantees[p.Queue].beyond(t.held[p.Queue])
	return min(t.targets[p], p.held[Bandwidth]+spare[Bandwidth])
}

func (t *table) exceedsTarget(p *part) bool {
	return p.overran && float64(p.Rate)*p.fraction > float64(t.targets[p])
}

// whyBlocked says why a part would wait even on an empty port, or returns "".
func (t *table) whyBlocked(p *part) string {
	switch {
	case p.admitted():
		return ""
	case t.Capacity[Bandwidth] == 0:
		return t.Device + " does not report its speed: give the port one in the configuration"
	case slices.ContainsFunc(t.ancestors[p.Queue], func(q int) bool { return !p.floor.fits(t.maxima[q]) }):
		return "it needs more than its queue may have of " + t.Device
	case t.exceedsTarget(p):
		return "it stayed above its grant, and must report a lower rate"
	}
	return ""
}
