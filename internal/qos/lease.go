package qos

import (
	"math"
	"slices"
	"time"
)

// A State is where a lease stands. A lease with parts on several ports has the highest of theirs.
type State uint8

// The states.
const (
	Granted State = iota
	// Warned: it will be evicted, unless there is room again by then.
	Warned
	Waiting
	// Evicted: it waits again, after it was made to stop.
	Evicted
)

func (s State) String() string { return [...]string{"granted", "warned", "waiting", "evicted"}[s] }

// Links are those that carry a lease's traffic, from one home port.
type Links interface {
	// ByPort counts those that each of the node's ports carries.
	ByPort() []int
	AtHome() bool
	// Move sends those on one backup port to another, and reports whether they can go.
	Move(from, to int) bool
}

// A Lease is a claim on an amount.
type Lease struct {
	Owner string
	// Since is when it was first asked for.
	Since time.Time
	// Queue is an index into the settings' queues.
	Queue int
	Want  Amount
	// Paces: it slows down to whatever it is granted. Rate is what it says that it sends, or zero.
	Paces bool
	Rate  int64
	Links Links

	// Grant is the outcome of the latest round.
	Grant Grant

	parts []*part
	// tried are the ports that it has been moved off, so that two nodes cannot pass a link back and forth.
	tried []int
	// defiant: it was above its grant at the last round, and so has had time to come down.
	defiant bool
	overrun warning
	// overran: it was evicted for that. deferred: it is left out of the rest of this round.
	overran, deferred bool
}

// A Grant is what a lease may use now.
type Grant struct {
	State State
	Amount
	// Deadline is when a warned lease may be evicted.
	Deadline time.Time
	// Cause says why it waits, if that is not just for room.
	Cause string
}

// A warning is the time at which one was given, or zero.
type warning struct{ given, deadline time.Time }

// press gives or repeats a warning, and reports whether the grace is over. That is never so in the round of the warning.
func (w *warning) press(now time.Time, grace time.Duration) (over bool) {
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
	// floor is the least that it can do with.
	floor   Amount
	state   State
	warning warning
	// grown: it was running until more links came, and so has the first call on the room.
	grown bool
	// evictions counts those since the port last had other demands than these.
	evictions int
	demands   demands
}

func (p *part) admitted() bool { return p.state < Waiting }

// follow splits the lease as its links lie. A part on a new port waits there.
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
	p.fraction, p.want = fraction, p.Want.times(fraction, math.Ceil)
	if port.Capacity[QueuePairs] == 0 { // they are not counted here
		p.want[QueuePairs] = 0
	}
	if p.floor = p.want; p.Paces {
		p.floor[Bandwidth] = min(p.want[Bandwidth], int64(math.Ceil(float64(minimum)*fraction)))
	}
	if p.held = p.held.atMost(p.want); p.admitted() && !p.floor.fits(p.held) {
		p.state, p.held, p.grown = Waiting, Amount{}, true
	}
}

func (p *part) stop(state State) { p.state, p.held, p.warning = state, Amount{}, warning{} }

// police warns a lease that paces and yet stays above its grant, and in the end evicts it.
func (l *Lease) police(now time.Time, grace time.Duration) {
	above := l.Paces && l.Grant.State < Waiting && l.Rate > l.Grant.Amount[Bandwidth]
	if l.overran = l.overran && l.Grant.State >= Waiting; !above {
		l.overrun = warning{}
	} else if l.defiant && l.overrun.press(now, grace) {
		l.overrun, l.overran = warning{}, true
		for _, p := range l.parts {
			p.stop(Evicted)
		}
	}
	l.defiant = above
}

// sum gives the lease the pace of its slowest part, since its links advance together.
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
