package qos

import (
	"cmp"
	"slices"
	"time"
)

// A Port is one of the node's ports. If Capacity has no queue pairs, the port does not count queue pairs.
type Port struct {
	Device   string
	Capacity Amount
}

// A Pool is one node's leases.
type Pool struct {
	Settings
	// Leases are oldest first.
	Leases []*Lease

	tables []*table // by port, as the latest round left them
}

// A Change is a lease whose grant a round has changed.
type Change struct {
	*Lease
	Before Grant
}

// Add enters a lease, which waits for the next round. If held is set, the lease starts with all that it wants.
func (p *Pool) Add(l *Lease, ports []Port, held bool) {
	at := len(p.Leases)
	for at > 0 && p.Leases[at-1].Since.After(l.Since) {
		at--
	}
	p.Leases = slices.Insert(p.Leases, at, l)
	l.Grant = Grant{State: Waiting}
	if held {
		l.follow(ports, p.Minimum[Bandwidth])
		l.grantAll()
		l.Grant = l.sum()
	}
}

func (l *Lease) grantAll() {
	for _, part := range l.parts {
		part.state = Granted
		part.held = part.want
		part.warning = warning{}
	}
}

// Remove ends a lease.
func (p *Pool) Remove(l *Lease) {
	p.Leases = slices.DeleteFunc(p.Leases, func(other *Lease) bool { return other == l })
}

// Round recomputes every grant, and returns the changes. A round slows the leases that pace, warns and evicts others,
// admits the leases that then fit, and looks for other ports for the rest.
func (p *Pool) Round(now time.Time, ports []Port) (changes []Change) {
	p.tables = make([]*table, len(ports))
	for i, port := range ports {
		p.tables[i] = newTable(newFrame(&p.Settings, port))
	}
	for _, l := range p.Leases {
		l.deferred = false
		l.follow(ports, p.Minimum[Bandwidth])
		if p.Observe {
			l.grantAll()
		} else {
			l.police(now, p.Grace)
		}
		for _, part := range l.parts {
			p.tables[part.port].add(part)
		}
	}
	for _, t := range p.tables {
		t.limit()
	}
	preempt(now, p.PreemptionOptions, p.tables)
	p.fill()
	for _, l := range p.Leases {
		grant := l.sum()
		grant.Cause = p.whyBlocked(l)
		if grant != l.Grant {
			changes = append(changes, Change{l, l.Grant})
			l.Grant = grant
		}
	}
	if !p.Observe {
		p.relocate()
	}
	return changes
}

// fill hands out every port's room. Of the leases that wait on one port, only the oldest keeps what it has on other
// ports. If all kept theirs, they could wait on each other for ever.
func (p *Pool) fill() {
	for _, t := range p.tables {
		t.fill()
	}
	oldest, again := true, false
	for _, l := range p.Leases {
		if len(l.parts) < 2 || l.sum().State < Waiting {
			continue
		}
		if oldest && p.whyBlocked(l) == "" {
			oldest = false
			continue
		}
		l.deferred = true
		for _, part := range l.parts {
			if part.admitted() {
				part.stop(Waiting)
				again = true
			}
		}
	}
	for i := 0; again && i < len(p.tables); i++ {
		p.tables[i].limit()
		p.tables[i].fill()
	}
}

func (p *Pool) whyBlocked(l *Lease) (reason string) {
	if l.parts == nil {
		return "none of its links has a path"
	}
	for _, part := range l.parts {
		reason = cmp.Or(reason, p.tables[part.port].whyBlocked(part))
	}
	return reason
}

// relocate moves displaced links that find no room to a port that has room. The next round admits them there.
func (p *Pool) relocate() {
	promised := make([]Amount, len(p.tables))
	for _, l := range p.Leases {
		if l.Grant.State == Granted && len(l.tried) > 0 && l.Links.AtHome() {
			l.tried = nil
		}
		for _, part := range l.parts {
			fits := part.state == Granted || l.deferred && part.floor.fits(p.tables[part.port].room(l.Queue))
			for to := 0; to < len(p.tables) && !fits; to++ {
				moved := *part
				moved.size(part.fraction, p.tables[to].Port, p.Minimum[Bandwidth])
				need := promised[to].plus(moved.floor)
				isNew := to != part.port && !slices.Contains(l.tried, to)
				if isNew && need.fits(p.tables[to].room(l.Queue)) && l.Links.Move(part.port, to) {
					promised[to] = need
					l.tried = append(l.tried, part.port)
					break
				}
			}
		}
	}
}

// Ready reports whether there has been a round.
func (p *Pool) Ready() bool { return p.tables != nil }

// A Standing is a queue's figures on one port, after a round. Asked includes the leases that wait. Used sums the rates
// that leases report; a lease that reports none counts with its grant.
type Standing struct {
	Guarantee, Max, Asked, Used, Granted Amount
}

// Standing returns a queue's figures on a port.
func (p *Pool) Standing(port, queue int) Standing {
	t := p.tables[port]
	standing := Standing{Guarantee: t.guarantees[queue], Max: t.maxima[queue], Granted: t.held[queue]}
	for _, part := range t.all {
		if used := part.held; slices.Contains(t.ancestors[part.Queue], queue) {
			if part.Rate > 0 {
				used[Bandwidth] = int64(float64(part.Rate) * part.fraction)
			}
			standing.Asked = standing.Asked.plus(part.want)
			standing.Used = standing.Used.plus(used)
		}
	}
	return standing
}

// Load returns what is granted on a port.
func (p *Pool) Load(port int) Amount { return p.tables[port].held[len(p.Queues)] }
