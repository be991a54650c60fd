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

	// held is what each queue has, with those under it, and last what the whole port has.
	held []Amount
	// fair is what each queue would have if all that is idle were lent.
	fair    []Amount
	targets map[*part]int64
}

// A frame is what a port's queues are entitled to.
type frame struct {
	*Settings
	Port
	// ancestors list each queue, those above it, and last the whole port, whose index follows the queues'.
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
		f.guarantees, f.maxima = append(f.guarantees, q.Guaranteed.Of(port.Device, port.Capacity)), append(f.maxima, q.Max.Of(port.Device, port.Capacity))
	}
	f.maxima = append(f.maxima, port.Capacity)
	return f
}

// demands tell one state of a port from another.
type demands struct {
	parts          int
	beyondCapacity Amount
}

func newTable(f *frame) *table {
	return &table{frame: f, demands: demands{0, Amount{}.minus(f.Capacity)}, parts: make([][]*part, len(f.Queues))}
}

func (t *table) add(p *part) {
	t.parts[p.Queue], t.all = append(t.parts[p.Queue], p), append(t.all, p)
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
		lineage, waits := t.ancestors[queue], convert(pending(queue))
		parent := nodes[lineage[1]]
		parent.children, nodes[queue].used = append(parent.children, nodes[queue]), convert(t.held[queue])
		for _, q := range lineage {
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

// limit finds each queue's fair share and each part's target within that, and sets those that pace to it.
func (t *table) limit() {
	t.held, t.fair, t.targets = make([]Amount, len(t.Queues)+1), make([]Amount, len(t.Queues)), map[*part]int64{}
	for _, p := range t.all {
		held := p.held
		p.held = Amount{}
		t.hold(p, held)
	}
	if t.all == nil {
		return
	}
	t.slow()
	t.reseat()
	// The last few units can stay unassigned, so they are made too small to matter.
	const fine = 1000
	for resource := range t.Capacity {
		root, nodes := t.snapshot(func(a Amount) Amount { return Amount{a[resource] * fine} }, t.unmet)
		root.solve(measure{single: true}, true)
		for queue, n := range nodes {
			t.fair[queue][resource] = (n.ideal[0] + fine/2) / fine
		}
	}
	for queue, parts := range t.parts {
		t.aim(parts, t.fair[queue])
	}
	t.raise(t.guaranteedTarget)
	t.raise(t.target)
}

// exempt reports whether a queue keeps what it has. It cannot while more is held than there is, as when a port slows down.
func (t *table) exempt(queue int) bool {
	return !t.Queues[queue].Preemptible && (t.Observe || t.within(t.held, t.ancestors[queue]))
}

func (t *table) within(held []Amount, queues []int) bool {
	return !slices.ContainsFunc(queues, func(q int) bool { return !held[q].fits(t.maxima[q]) })
}

// slow takes back all that can be given again, so that the outcome depends on who is admitted and not on earlier rates.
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

func (t *table) reseat() {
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

// aim gives targets to the parts that are admitted, and then to those that the share has room for, oldest first.
// Above their floors they have equal rates.
func (t *table) aim(parts []*part, share Amount) {
	var chosen []*part
	for _, admitted := range []bool{true, false} {
		for _, p := range parts {
			if p.admitted() == admitted && (admitted || p.floor.fits(share)) {
				chosen, share, t.targets[p] = append(chosen, p), share.beyond(p.floor), p.floor[Bandwidth]
			}
		}
	}
	headroom := func(p *part) int64 { return p.want[Bandwidth] - p.floor[Bandwidth] }
	slices.SortStableFunc(chosen, func(a, b *part) int { return cmp.Compare(headroom(a), headroom(b)) })
	for i, p := range chosen {
		extra := min(headroom(p), share[Bandwidth]/int64(len(chosen)-i))
		t.targets[p], share[Bandwidth] = t.targets[p]+extra, share[Bandwidth]-extra
	}
}
