package policy

import (
	"cmp"
	"math"
	"slices"
)

// Point places the link between nodes a and b in [0, 1). Both ends get the same point. Each node's links are evenly
// spaced, and so are its links to any run of neighbouring nodes, such as a job is given.
func Point(a, b, nodes int) float64 {
	const inside = 1e-6 // keeps rounding from putting a point in the previous slot
	return (float64(slot(min(a, b), max(a, b), nodes)) + inside) / float64(nodes-1)
}

// LatePoint places the link from a node to its nth peer, for a peer that joins while other links have their points.
// Steps of the golden ratio fill [0, 1) evenly, both for one node's successive peers and for one newcomer's nodes.
func LatePoint(node, nth int) float64 {
	_, point := math.Modf(float64(node+nth) * math.Phi)
	return point
}

// slot is the round in which two players meet in a round-robin tournament, so no two of a player's games share one.
func slot(low, high, players int) int {
	last := players - 1
	if players%2 == 0 && high == last {
		return scatter(2*low, last)
	}
	if players%2 == 0 {
		return scatter(low+high, last)
	}
	// An odd number of players cannot all play in each round. On a ring, each player has two opponents at each
	// distance, and those two games get neighbouring slots.
	from, distance := low, high-low
	if distance > players/2 {
		from, distance = high, players-distance
	}
	return 2*scatter(distance-1, players/2) + from/distance%2
}

// scatter permutes the numbers below count. The stride is the first from 0.618 × count that is coprime to count.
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

// Spread sorts targets into the order in which the link at a point tries them. Whichever targets are dead, each live
// one gets its weight's share of the links, and no link leaves a target because another target has died. Every weight
// must be above zero.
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
		targets[0] = chosen
		point = offset / weight(chosen)
		total -= weight(chosen)
	}
}
