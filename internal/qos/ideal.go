package qos

import (
	"cmp"
	"slices"
)

// A node is one queue on one port, in a snapshot.
type node struct {
	children        []*node // in order of name
	priority        int
	exempt          bool
	guarantee, most Amount
	// A parent's used and pending are the sums of its children's.
	used, pending Amount

	locked, takeable Amount
	ideal, overuse   Amount
}

func (n *node) demand() Amount { return n.used.plus(n.pending) }

// lock finds, from the leaves up, how much of each queue's excess over its guarantee is takeable, and how much is
// locked.
func (n *node) lock(m measure) {
	excess := m.greater(n.used.minus(n.guarantee), Amount{})
	n.locked = Amount{}
	n.takeable = excess
	if n.children == nil {
		if n.exempt {
			n.locked = excess
			n.takeable = Amount{}
		}
		return
	}
	var below Amount
	for _, child := range n.children {
		child.lock(m)
		below = below.plus(child.takeable)
	}
	n.takeable = m.lesser(below, excess)
	n.locked = m.greater(excess.minus(below), Amount{})
}

// solve gives every queue under a root its ideal share. Unless lending is set, a leaf grows only up to its guarantee.
func (n *node) solve(m measure, lending bool) {
	n.lock(m.against(n.guarantee))
	n.ideal = n.guarantee
	n.divide(m, lending)
}

func (n *node) divide(m measure, lending bool) {
	var guaranteed, others []*node
	for _, child := range n.children {
		child.ideal = (Amount{})
		if child.guarantee == (Amount{}) {
			others = append(others, child)
		} else {
			guaranteed = append(guaranteed, child)
		}
	}
	d := division{m.against(n.ideal), n.ideal, lending}
	d.among(guaranteed)
	if d.compare(d.left, Amount{}) > 0 {
		d.among(others)
	}
	for _, child := range n.children {
		child.divide(m, lending)
	}
}

// A division hands out what is left of a parent's share.
type division struct {
	measure
	left    Amount
	lending bool
}

func (d *division) among(queues []*node) {
	for _, q := range queues {
		q.ideal = q.used
		if d.compare(q.used, q.guarantee) > 0 {
			q.ideal = q.used.atMost(q.guarantee).plus(q.locked)
		}
		d.left = d.left.minus(q.ideal)
	}
	active := slices.DeleteFunc(queues, func(q *node) bool { return d.compare(q.ideal, q.demand()) >= 0 })
	for len(active) > 0 && d.compare(d.left, Amount{}) > 0 {
		active = d.offerToNeediest(active)
	}
}

// offerToNeediest returns the queues that may still take more.
func (d *division) offerToNeediest(active []*node) []*node {
	var guarantees Amount
	for _, q := range active {
		guarantees = guarantees.plus(q.guarantee)
	}
	first := slices.MinFunc(active, d.need)
	pool := d.left
	count := float64(len(active))
	neediest := slices.DeleteFunc(slices.Clone(active), func(q *node) bool { return d.need(q, first) != 0 })
	for _, q := range neediest {
		offer := each(func(r int) int64 {
			weight := 1 / count
			if guarantees[r] > 0 {
				weight = float64(q.guarantee[r]) / float64(guarantees[r])
			}
			return pool.times(weight, d.round)[r]
		})
		taken := d.accept(q, d.lesser(offer, d.left))
		q.ideal = q.ideal.plus(taken)
		d.left = d.left.beyond(taken)
		if taken == (Amount{}) {
			active = slices.DeleteFunc(active, func(other *node) bool { return other == q })
		}
	}
	return active
}

// need orders queues by need: those below their guarantees first, then higher priorities, then those furthest behind.
func (d *division) need(a, b *node) int {
	ra, rb := d.ratio(a.ideal, a.guarantee), d.ratio(b.ideal, b.guarantee)
	return cmp.Or(
		cmp.Compare(int(min(ra, 1)), int(min(rb, 1))),
		cmp.Compare(b.priority, a.priority),
		cmp.Compare(ra, rb),
	)
}

func (d *division) accept(q *node, offer Amount) Amount {
	taken := d.lesser(offer, q.demand().minus(q.ideal)).atMost(q.most.minus(q.ideal))
	if q.children == nil && !d.lending {
		taken = d.lesser(taken, d.greater(q.guarantee, q.used).minus(q.ideal))
	}
	// A queue stops at its guarantee first. Otherwise priority could carry it past a sibling that is still below its
	// own.
	if d.lending && d.compare(q.ideal, q.guarantee) < 0 {
		taken = d.lesser(taken, q.guarantee.minus(q.ideal))
	}
	return taken.atMost(offer).atLeast(Amount{})
}
