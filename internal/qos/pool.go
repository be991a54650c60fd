package qos

import (
	"cmp"
	"slices"
	"time"
)

// A Port is one of the node's. With no queue pairs in its capacity, they are not counted.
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

// Add enters a lease, which waits for the next round. One that is held has its whole want already.
func (p *Pool) Add(l *Lease, ports []Port, held bool) {
	at := len(p.Leases)
	for at > 0 && p.Leases[at-1].Since.After(l.Since) {
		at--
	}
	p.Leases, l.Grant = slices.Insert(p.Leases, at, l), Grant{State: Waiting}
	if held {
		l.follow(ports, p.Minimum[Bandwidth])
		l.grantAll()
		l.Grant = l.sum()
	}
}

func (l *Lease) grantAll() {
	for _, part := range l.parts {
		part.state, part.held, part.warning = Granted, part.want, warning{}
	}
}

// Remove ends a lease.
func (p *Pool) Remove(l *Lease) {
	p.Leases = slices.DeleteFunc(p.Leases, func(other *Lease) bool { return other == l })
}

// Round slows what paces, looks for other ports, warns and evicts the rest, and lets in what then fits.
func (p *Pool) Round(now time.Time, ports []Port) (changes []Change) {
	p.tables = make([]*table, len(ports))
	for i, port := range ports {
		p.tables[i] = newTable(newFrame(&p.Settings, port))
	}
	for _, l := range p.Leases {
		l.deferred = false
		if l.follow(ports, p.Minimum[Bandwidth]); p.Observe {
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
		if grant.Cause = p.obstacle(l); grant != l.Grant {
			changes, l.Grant = append(changes, Change{l, l.Grant}), grant
		}
	}
	if !p.Observe {
		p.relocate()
	}
	return changes
}

// fill lets only the oldest lease that waits on one port keep what it has on others. If all did, they could wait on each other for ever.
func (p *Pool) fill() {
	for _, t := range p.tables {
		t.fill()
	}
	oldest, again := true, false
	for _, l := range p.Leases {
		if len(l.parts) < 2 || l.sum().State < Waiting {
			continue
		}
		if oldest && p.obstacle(l) == "" {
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

func (p *Pool) obstacle(l *Lease) (obstacle string) {
	if l.parts == nil {
		return "none of its links has a path"
	}
	for _, part := range l.parts {
		obstacle = cmp.Or(obstacle, p.tables[part.port].obstacle(part))
	}
	return obstacle
}

// relocate moves displaced links that find no room to a port that has it. The next round finds them there.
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
				if to != part.port && !slices.Contains(l.tried, to) && need.fits(p.tables[to].room(l.Queue)) && l.Links.Move(part.port, to) {
					promised[to], l.tried = need, append(l.tried, part.port)
					break
				}
			}
		}
	}
}

// Ready reports whether there has been a round.
func (p *Pool) Ready() bool { return p.tables != nil }

// A Standing is a queue's on one port, after a round. Asked counts the leases that wait, too.
// Used is what the others say that they send, or else their grants.
type Standing struct {
	Guarantee, Max, Asked, Used, Granted Amount
}

// Standing returns a queue's on a port.
func (p *Pool) Standing(port, queue int) Standing {
	t := p.tables[port]
	standing := Standing{Guarantee: t.guarantees[queue], Max: t.maxima[queue], Granted: t.held[queue]}
	for _, part := range t.all {
		if used := part.held; slices.Contains(t.ancestors[part.Queue], queue) {
			if part.Rate > 0 {
				used[Bandwidth] = int64(float64(part.Rate) * part.fraction)
			}
			standing.Asked, standing.Used = standing.Asked.plus(part.want), standing.Used.plus(used)
		}
	}
	return standing
}

// Load returns what is granted on a port.
func (p *Pool) Load(port int) Amount { return p.tables[port].held[len(p.Queues)] }
