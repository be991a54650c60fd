package qos

import (
	"cmp"
	"slices"
)

// A table is one port during a round.
type table struct {
	*frame
	demands demands
	all     []*part   // oldest first
	parts   [][]*part // by queue

	// held is what each queue has, including its descendants. The last entry is the whole port's.
	held []Amount
	// fair is what each queue would have if all that is idle were lent.
	fair    []Amount
	targets map[*part]int64
}

// A frame is what a port's queues are entitled to.
type frame struct {
	*Settings
	Port
	// ancestors lists, for each queue, the queue itself, the queues above it, and last the whole port. The port's index
	// is len(Queues).
	ancestors          [][]int
	guarantees, maxima []Amount
}

func newFrame(settings *Settings, port Port) *frame {
	f := &frame{Settings: settings, Port: port}
	for i, q := range f.Queues {
		above := []int{len(f.Queues)}
		if parent := f.Find(q.Parent()); parent >= 0 {
			above = f.ancestors[parent]
		}
		f.ancestors = append(f.ancestors, append([]int{i}, above...))
		f.guarantees = append(f.guarantees, q.Guaranteed.Of(port.Device, port.Capacity))
		f.maxima = append(f.maxima, q.Max.Of(port.Device, port.Capacity))
	}
	f.maxima = append(f.maxima, port.Capacity)
	return f
}

// demands is a fingerprint of what is asked of a port, to detect a change.
type demands struct {
	parts          int
	beyondCapacity Amount
}

func newTable(f *frame) *table {
	return &table{frame: f, demands: demands{0, Amount{}.minus(f.Capacity)}, parts: make([][]*part, len(f.Queues))}
}

func (t *table) add(p *part) {
	t.parts[p.Queue] = append(t.parts[p.Queue], p)
	t.all = append(t.all, p)
	t.demands = demands{len(t.all), t.demands.beyondCapacity.plus(p.want)}
}

func (t *table) hold(p *part, amount Amount) {
	for _, queue := range t.ancestors[p.Queue] {
		t.held[queue] = t.held[queue].plus(amount).minus(p.held)
	}
	p.held = amount
}

// room is how much more a queue could have, within every maximum above it.
func (t *table) room(queue int) Amount {
	room := t.Capacity
	for _, q := range t.ancestors[queue] {
		room = room.atMost(t.maxima[q].beyond(t.held[q]))
	}
	return room
}

// snapshot returns the tree's root and its nodes by queue, with each amount converted.
func (t *table) snapshot(convert func(Amount) Amount, pending func(queue int) Amount) (root *node, nodes []*node) {
	root = &node{guarantee: convert(t.Capacity), most: convert(t.Capacity)}
	for i, q := range t.Queues {
		nodes = append(nodes, &node{
			priority: q.Priority, exempt: t.exempt(i),
			guarantee: convert(t.guarantees[i]), most: convert(t.maxima[i]),
		})
	}
	nodes = append(nodes, root)
	for queue := range t.Queues {
		ancestors, waits := t.ancestors[queue], convert(pending(queue))
		parent := nodes[ancestors[1]]
		parent.children = append(parent.children, nodes[queue])
		nodes[queue].used = convert(t.held[queue])
		for _, q := range ancestors {
			nodes[q].pending = nodes[q].pending.plus(waits)
		}
	}
	return root, nodes[:len(t.Queues)]
}

func (t *table) unmet(queue int) (unmet Amount) {
	for _, p := range t.parts[queue] {
		unmet = unmet.plus(p.want.minus(p.held))
	}
	return unmet
}

// limit finds each queue's fair share and each part's target within that share, and sets pacing parts to their targets.
func (t *table) limit() {
	t.held = make([]Amount, len(t.Queues)+1)
	t.fair = make([]Amount, len(t.Queues))
	t.targets = map[*part]int64{}
	for _, p := range t.all {
		held := p.held
		p.held = Amount{}
		t.hold(p, held)
	}
	if t.all == nil {
		return
	}
	t.slow()
	t.readmitGrown()
	// The solver can leave the last few units unassigned, so amounts are scaled up until those units do not matter.
	const fine = 1000
	for resource := range t.Capacity {
		root, nodes := t.snapshot(func(a Amount) Amount { return Amount{a[resource] * fine} }, t.unmet)
		root.solve(measure{single: true}, true)
		for queue, n := range nodes {
			t.fair[queue][resource] = (n.ideal[0] + fine/2) / fine
		}
	}
	for queue, parts := range t.parts {
		t.setTargets(parts, t.fair[queue])
	}
	t.raise(t.guaranteedTarget)
	t.raise(t.target)
}

// exempt reports whether a queue is safe from preemption. No queue is while it or an ancestor holds more than its
// maximum, as when a port slows down.
func (t *table) exempt(queue int) bool {
	return !t.Queues[queue].Preemptible && (t.Observe || t.within(t.held, t.ancestors[queue]))
}

func (t *table) within(held []Amount, queues []int) bool {
	return !slices.ContainsFunc(queues, func(q int) bool { return !held[q].fits(t.maxima[q]) })
}

// slow lowers parts to their floors, so that the outcome depends on which parts are admitted and not on earlier rates.
func (t *table) slow() {
	for _, p := range t.all {
		if p.admitted() && t.Queues[p.Queue].Preemptible {
			t.hold(p, p.floor)
		}
	}
	keeps := func(p *part) bool {
		return !p.admitted() || t.exempt(p.Queue) || t.held[p.Queue].fits(t.guarantees[p.Queue])
	}
	for _, p := range slices.DeleteFunc(slices.Clone(t.all), keeps) {
		t.hold(p, p.floor)
	}
}

func (t *table) readmitGrown() {
	for _, p := range t.all {
		if p.grown && p.floor.fits(t.room(p.Queue)) {
			p.state = Granted
			t.hold(p, p.floor)
		} else if p.grown {
			p.stop(Waiting)
		}
		p.grown = false
	}
}

func (t *table) raise(target func(*part) int64) {
	for _, p := range t.all {
		if more := min(target(p)-p.held[Bandwidth], t.room(p.Queue)[Bandwidth]); p.admitted() && more > 0 {
			t.hold(p, p.held.plus(Amount{more}))
		}
	}
}

// setTargets gives targets to the parts that are admitted, and then to those that the share has room for, oldest first.
// The parts get equal rates above their floors.
func (t *table) setTargets(parts []*part, share Amount) {
	var chosen []*part
	for _, admitted := range []bool{true, false} {
		for _, p := range parts {
			if p.admitted() == admitted && (admitted || p.floor.fits(share)) {
				chosen = append(chosen, p)
				share = share.beyond(p.floor)
				t.targets[p] = p.floor[Bandwidth]
			}
		}
	}
	headroom := func(p *part) int64 { return p.want[Bandwidth] - p.floor[Bandwidth] }
	slices.SortStableFunc(chosen, func(a, b *part) int { return cmp.Compare(headroom(a), headroom(b)) })
	for i, p := range chosen {
		extra := min(headroom(p), share[Bandwidth]/int64(len(chosen)-i))
		t.targets[p] += extra
		share[Bandwidth] -= extra
	}
}
