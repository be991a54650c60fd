package qos

import "slices"

// claims reports whether a part could be let in within its queue's guarantee.
func (t *table) claims(p *part) bool {
	return !p.admitted() && t.dominated(t.held[p.Queue].plus(p.floor), t.guarantees[p.Queue])
}

func (t *table) dominated(a, by Amount) bool {
	return measure{t.Capacity, t.Capacity[QueuePairs] == 0}.compare(a, by) <= 0
}

// fill hands out the room: within guarantees, then within fair shares, and then to anyone, unless that would only be taken back.
func (t *table) fill() {
	admit := func(test func(*part) bool) {
		for _, p := range t.all {
			// One that was evicted for going too fast stays out until it says that it has slowed.
			if !p.admitted() && !p.deferred && !t.speeding(p) && test(p) && p.floor.fits(t.room(p.Queue)) {
				p.state = Granted
				t.hold(p, p.floor)
			}
		}
	}
	t.slow()
	admit(t.claims)
	t.raise(t.guaranteedTarget)
	owed := slices.ContainsFunc(t.all, func(p *part) bool { return p.state == Warned || t.claims(p) && !t.speeding(p) })
	admit(func(p *part) bool { _, aimed := t.targets[p]; return aimed && !owed && !t.churns(p) })
	t.raise(t.target)
	admit(func(p *part) bool { return !owed && !t.churns(p) })
	t.raise(func(p *part) int64 { return p.want[Bandwidth] })
}

// churns reports whether a part has been evicted twice with nothing changed. Whole leases cannot
// always be made to fit the shares, so such a one gets no more than its guarantee until something does.
func (t *table) churns(p *part) bool { return p.evictions >= 2 && p.demands == t.demands }

func (t *table) evict(p *part) {
	if p.demands != t.demands {
		p.evictions, p.demands = 0, t.demands
	}
	p.evictions++
	p.stop(Evicted)
}

func (t *table) target(p *part) int64 { return t.targets[p] }

func (t *table) guaranteedTarget(p *part) int64 {
	spare := t.guarantees[p.Queue].beyond(t.held[p.Queue])
	return min(t.targets[p], p.held[Bandwidth]+spare[Bandwidth])
}

func (t *table) speeding(p *part) bool {
	return p.overran && float64(p.Rate)*p.fraction > float64(t.targets[p])
}

// obstacle says why a part would wait even on an empty port, or gives "".
func (t *table) obstacle(p *part) string {
	switch {
	case p.admitted():
		return ""
	case t.Capacity[Bandwidth] == 0:
		return t.Device + " does not report its speed: give the port one in the configuration"
	case slices.ContainsFunc(t.ancestors[p.Queue], func(q int) bool { return !p.floor.fits(t.maxima[q]) }):
		return "it needs more than its queue may have of " + t.Device
	case t.speeding(p):
		return "it stayed above its grant, and must report a lower rate"
	}
	return ""
}
