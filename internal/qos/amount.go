// Package qos divides each port among a tree of queues and their leases. The package has no I/O and no clock.
//
// The ideal shares and the choice of victims follow the proportional capacity preemption policy of Apache Hadoop YARN.
package qos

import (
	"cmp"
	"math"
	"slices"
)

// An Amount has one number for each resource.
type Amount [2]int64

// The resources. Bandwidth is in bits a second.
const (
	Bandwidth = iota
	QueuePairs
)

func each(f func(resource int) int64) Amount { return Amount{f(Bandwidth), f(QueuePairs)} }

func (a Amount) plus(b Amount) Amount   { return each(func(r int) int64 { return a[r] + b[r] }) }
func (a Amount) minus(b Amount) Amount  { return each(func(r int) int64 { return a[r] - b[r] }) }
func (a Amount) atMost(b Amount) Amount { return each(func(r int) int64 { return min(a[r], b[r]) }) }

func (a Amount) atLeast(b Amount) Amount { return each(func(r int) int64 { return max(a[r], b[r]) }) }
func (a Amount) beyond(b Amount) Amount  { return a.minus(b).atLeast(Amount{}) }
func (a Amount) fits(in Amount) bool     { return a.atMost(in) == a }

func (a Amount) times(factor float64, round func(float64) float64) Amount {
	return each(func(r int) int64 {
		const noise = 1e-14 // so that 0.1 times 30 does not round up to 4
		product := float64(a[r]) * factor
		if whole := math.Round(product); math.Abs(product-whole) <= noise*whole {
			return int64(whole)
		}
		return int64(round(product))
	})
}

// A measure compares amounts by their shares of a reference, the largest share first.
type measure struct {
	of Amount
	// single is set if only the first resource counts.
	single bool
}

func (m measure) against(reference Amount) measure { return measure{reference, m.single} }

func (m measure) shares(a Amount) []float64 {
	shares := []float64{float64(a[0]) / float64(max(m.of[0], 1)), float64(a[1]) / float64(max(m.of[1], 1))}
	return []float64{slices.Max(shares), slices.Min(shares)}
}

func (m measure) compare(a, b Amount) int {
	switch {
	case m.single:
		return cmp.Compare(a[0], b[0])
	case m.of[0] == 0 || m.of[1] == 0: // an amount is then larger only if it is smaller in no resource
		return cmp.Compare(cmp.Compare(a[0], b[0])+cmp.Compare(a[1], b[1]), 0)
	}
	return slices.Compare(m.shares(a), m.shares(b))
}

func (m measure) lesser(a, b Amount) Amount {
	if m.compare(a, b) <= 0 {
		return a
	}
	return b
}

func (m measure) greater(a, b Amount) Amount {
	if m.compare(a, b) >= 0 {
		return a
	}
	return b
}

// ratio divides a's largest share by b's. The ratio is infinite if b is zero.
func (m measure) ratio(a, b Amount) float64 {
	switch {
	case b == Amount{}:
		return math.Inf(1)
	case m.single:
		return float64(a[0]) / float64(b[0])
	}
	return m.shares(a)[0] / m.shares(b)[0]
}

// round rounds to the nearest with one resource. With two, round rounds up, so that a small overuse of one is not lost.
func (m measure) round(x float64) float64 {
	if m.single {
		return math.Round(x)
	}
	return math.Ceil(x)
}
