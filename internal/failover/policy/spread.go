package policy

import (
	"cmp"
	"math"
	"slices"
)

// Point places the link between two of some nodes in [0, 1). It is the same from both ends, and each node's links lie evenly,
// as do those to any run of neighbours, which is what a job gets.
func Point(a, b, nodes int) float64 {
	const inside = 1e-6 // of its slot, so that rounding never puts it in the one before
	return (float64(slot(min(a, b), max(a, b), nodes)) + inside) / float64(nodes-1)
}

// LatePoint places the link from a node to its nth peer, for a peer that joins while other links have their points.
// Steps of the golden ratio fill [0, 1) evenly, both for one node's successive peers and for one newcomer's nodes.
func LatePoint(node, nth int) float64 {
	_, point := math.Modf(float64(node+nth) * math.Phi)
	return point
}

// slot is the round in which two players meet, in a tournament of all against all.
func slot(low, high, players int) int {
	if last := players - 1; players%2 == 0 && high == last {
		return scatter(2*low, last)
	} else if players%2 == 0 {
		return scatter(low+high, last)
	}
	// An odd number cannot all play in each round. On a ring, each meets two others at each distance, which get neighbouring slots.
	from, distance := low, high-low
	if distance > players/2 {
		from, distance = high, players-distance
	}
	return 2*scatter(distance-1, players/2) + from/distance%2
}

// scatter shuffles the numbers below a count, in strides of about the golden ratio of it.
func scatter(number, count int) int {
	for stride := count * 618 / 1000; ; stride++ {
		common, rest := count, stride
		for rest != 0 {
			common, rest = rest, common%rest
		}
		if common == 1 {
			return number * stride % count
		}
	}
}

// Spread sorts targets into the order in which the link at a point tries them. Whichever are dead,
// the first that lives gets its weight's share of the links, and no link leaves a target because another has died.
// Every weight must be above zero.
func Spread[T any](targets []T, weight func(T) float64, point float64) {
	slices.SortStableFunc(targets, func(a, b T) int { return cmp.Compare(weight(b), weight(a)) })
	total := 0.0
	for _, target := range targets {
		total += weight(target)
	}
	// The targets share [0, 1) by weight. The point's place within its target's part then chooses among the rest.
	for ; len(targets) > 1; targets = targets[1:] {
		at, offset := 0, point*total
		for ; at < len(targets)-1 && offset >= weight(targets[at]); at++ {
			offset -= weight(targets[at])
		}
		chosen := targets[at]
		copy(targets[1:], targets[:at])
		targets[0], point, total = chosen, offset/weight(chosen), total-weight(chosen)
	}
}
