// Package schedule lets deciding code wait without a goroutine or a clock of its own.
package schedule

import (
	"slices"
	"time"
)

// A Queue holds work that waits for a condition or a time. The zero Queue is ready.
type Queue struct {
	now   time.Time
	waits []wait
}

type wait struct {
	met      func() bool
	deadline time.Time
	then     func()
}

// Forever is the deadline of a wait that has none.
var Forever time.Time

// Now is the time of the latest Run. Work that is queued with Soon runs inside Run, and so never sees a stale time.
func (q *Queue) Now() time.Time { return q.now }

// SetNow sets the time, for work that must be done before the next Run.
func (q *Queue) SetNow(now time.Time) { q.now = now }

// When calls then, once, as soon as the condition holds or the deadline has come.
// The condition is tested after every event, so it must be cheap.
func (q *Queue) When(met func() bool, deadline time.Time, then func()) {
	q.waits = append(q.waits, wait{met, deadline, then})
}

// After calls then once some time has passed.
func (q *Queue) After(d time.Duration, then func()) {
	q.When(func() bool { return false }, q.now.Add(d), then)
}

// Soon calls then within the present Run, or the next.
func (q *Queue) Soon(then func()) { q.When(func() bool { return true }, Forever, then) }

// Run does all the work that is ready, oldest first, and reports whether there was any.
func (q *Queue) Run(now time.Time) (worked bool) {
	q.now = now
	for q.runOnce() {
		worked = true
	}
	return worked
}

func (q *Queue) runOnce() (worked bool) {
	for i := 0; i < len(q.waits); i++ { // the work may add to the list
		if w := q.waits[i]; w.met() || !w.deadline.IsZero() && !q.now.Before(w.deadline) {
			q.waits[i] = wait{}
			worked = true
			w.then()
		}
	}
	q.waits = slices.DeleteFunc(q.waits, func(w wait) bool { return w.then == nil })
	return worked
}

// Due is the first deadline, or Forever.
func (q *Queue) Due() time.Time {
	due := Forever
	for _, w := range q.waits {
		due = Earliest(due, w.deadline)
	}
	return due
}

// Earliest returns the earlier of two deadlines.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
