package qos

import (
	"math"
	"slices"
	"time"
)

// A State is a lease's state. A lease with parts on several ports has the highest state of its parts.
type State uint8

// The states.
const (
	Granted State = iota
	// Warned means that the lease will be evicted, unless there is room again by the deadline.
	Warned
	Waiting
	// Evicted means that the lease was made to stop, and waits again.
	Evicted
)

func (s State) String() string { return [...]string{"granted", "warned", "waiting", "evicted"}[s] }

// Links are the links that carry a lease's traffic from one home port.
type Links interface {
	// ByPort counts the links that each of the node's ports carries.
	ByPort() []int
	AtHome() bool
	// Move sends the links on one backup port to another, and reports whether they can go.
	Move(from, to int) bool
}

// A Lease is a claim on an amount.
type Lease struct {
	Owner string
	// Since is when the lease was first requested.
	Since time.Time
	// Queue is an index into the settings' queues.
	Queue int
	Want  Amount
	// Paces is set if the runtime slows down to its grant. Rate is the rate that the runtime reports, or zero.
	Paces bool
	Rate  int64
	Links Links

	// Grant is the outcome of the latest round.
	Grant Grant

	parts []*part
	// tried lists the ports that the lease has been moved off, so that two nodes cannot pass a link back and forth.
	tried []int
	// wasAboveGrant is set if the rate exceeded the grant in the last round, so that the runtime has had time to slow.
	wasAboveGrant bool
	overrun       warning
	// overran is set if the lease was evicted for exceeding its grant.
	overran bool
	// deferred leaves the lease out of the rest of this round.
	deferred bool
}

// A Grant is what a lease may use now.
type Grant struct {
	State State
	Amount
	// Deadline is when a warned lease may be evicted.
	Deadline time.Time
	// Cause says why the lease waits, unless the lease only waits for room.
	Cause string
}

// A warning is notice of an eviction. The zero warning means that none was given.
type warning struct{ given, deadline time.Time }

// issue gives or repeats a warning, and reports whether the grace is over. The grace never ends in the round that gave
// the warning.
func (w *warning) issue(now time.Time, grace time.Duration) (over bool) {
	if w.given.IsZero() {
		w.given = now
	}
	w.deadline = w.given.Add(grace)
	return now.After(w.given) && !now.Before(w.deadline)
}

// A part is as much of a lease as its links put on one port.
type part struct {
	*Lease
	port       int
	fraction   float64
	want, held Amount
	// floor is the least that the part can run with.
	floor   Amount
	state   State
	warning warning
	// grown is set if the part was admitted until more links came. Such a part has the first call on the room.
	grown bool
	// evictions counts the part's evictions under the port's demands that are recorded below.
	evictions int
	demands   demands
}

func (p *part) admitted() bool { return p.state < Waiting }

// follow splits the lease into a part for each port that carries its links. A part on a new port starts by waiting.
func (l *Lease) follow(ports []Port, minimum int64) {
	counts, total := l.Links.ByPort(), 0
	for _, count := range counts {
		total += count
	}
	before := l.parts
	l.parts = nil
	for port, count := range counts {
		if count == 0 {
			continue
		}
		p := &part{Lease: l, port: port, state: max(Waiting, l.Grant.State)}
		if at := slices.IndexFunc(before, func(old *part) bool { return old.port == port }); at >= 0 {
			p = before[at]
		}
		p.size(float64(count)/float64(total), ports[port], minimum)
		l.parts = append(l.parts, p)
	}
}

func (p *part) size(fraction float64, port Port, minimum int64) {
	p.fraction = fraction
	p.want = p.Want.times(fraction, math.Ceil)
	if port.Capacity[QueuePairs] == 0 { // the port does not count queue pairs
		p.want[QueuePairs] = 0
	}
	p.floor = p.want
	if p.Paces {
		p.floor[Bandwidth] = min(p.want[Bandwidth], int64(math.Ceil(float64(minimum)*fraction)))
	}
	p.held = p.held.atMost(p.want)
	if p.admitted() && !p.floor.fits(p.held) {
		p.state = Waiting
		p.held = Amount{}
		p.grown = true
	}
}

func (p *part) stop(state State) {
	p.state = state
	p.held = Amount{}
	p.warning = warning{}
}

// police warns a lease that paces and yet stays above its grant, and in the end evicts it.
func (l *Lease) police(now time.Time, grace time.Duration) {
	above := l.Paces && l.Grant.State < Waiting && l.Rate > l.Grant.Amount[Bandwidth]
	l.overran = l.overran && l.Grant.State >= Waiting
	if !above {
		l.overrun = warning{}
	} else if l.wasAboveGrant && l.overrun.issue(now, grace) {
		l.overrun = warning{}
		l.overran = true
		for _, p := range l.parts {
			p.stop(Evicted)
		}
	}
	l.wasAboveGrant = above
}

// sum combines the parts into a grant. The slowest part sets the rate, since a lease's links advance together.
func (l *Lease) sum() Grant {
	grant := Grant{Amount: l.Want, Deadline: l.overrun.deadline}
	if l.parts == nil {
		grant.State = max(Waiting, l.Grant.State)
	} else if !l.overrun.given.IsZero() {
		grant.State = Warned
	}
	for _, p := range l.parts {
		grant.State = max(grant.State, p.state)
		grant.Amount[Bandwidth] = min(grant.Amount[Bandwidth], int64(math.Round(float64(p.held[Bandwidth])/p.fraction)))
		if p.state == Warned && (grant.Deadline.IsZero() || p.warning.deadline.Before(grant.Deadline)) {
			grant.Deadline = p.warning.deadline
		}
	}
	if grant.State >= Waiting {
		return Grant{State: grant.State}
	}
	return grant
}
