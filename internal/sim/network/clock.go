package network

import (
	"slices"
	"time"
)

// A Clock keeps virtual time, which passes only from one timer to the next.
type Clock struct {
	start, now time.Time
	timers     []timer // a binary heap; container/heap would allocate for each timer
	timersSet  int
}

// Timers fire in order of time, then of rank, and then in the order in which they were set.
type timer struct {
	at          time.Duration // since the start
	rank, order int
	fire        func()
}

func (t *timer) precedes(other *timer) bool {
	if t.at != other.at {
		return t.at < other.at
	}
	if t.rank != other.rank {
		return t.rank < other.rank
	}
	return t.order < other.order
}

// Now returns the virtual time.
func (c *Clock) Now() time.Time { return c.now }

// At sets a timer. A time in the past counts as now.
func (c *Clock) At(t time.Time, fire func()) { c.set(t.Sub(c.now), 0, fire) }

// After sets a timer for a delay from now.
func (c *Clock) After(delay time.Duration, fire func()) { c.set(delay, 0, fire) }

// Advance fires the next timer that is due before end. If there is none, Advance moves the time on to end and returns
// false.
func (c *Clock) Advance(end time.Time) bool {
	if len(c.timers) == 0 || c.timers[0].at >= end.Sub(c.start) {
		c.now = latest(c.now, end)
		return false
	}
	next := c.pop()
	c.now = c.start.Add(next.at)
	next.fire()
	return true
}

func (c *Clock) set(delay time.Duration, rank int, fire func()) {
	c.timersSet++
	c.timers = append(c.timers, timer{c.now.Sub(c.start) + max(delay, 0), rank, c.timersSet, fire})
	heap := c.timers
	for i := len(heap) - 1; i > 0; {
		parent := (i - 1) / 2
		if !heap[i].precedes(&heap[parent]) {
			return
		}
		heap[i], heap[parent] = heap[parent], heap[i]
		i = parent
	}
}

func (c *Clock) pop() timer {
	first, last := c.timers[0], len(c.timers)-1
	c.timers[0] = c.timers[last]
	c.timers = slices.Delete(c.timers, last, last+1)
	heap := c.timers
	for i := 0; ; {
		child := 2*i + 1
		if child+1 < len(heap) && heap[child+1].precedes(&heap[child]) {
			child++
		}
		if child >= len(heap) || !heap[child].precedes(&heap[i]) {
			return first
		}
		heap[i], heap[child] = heap[child], heap[i]
		i = child
	}
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
