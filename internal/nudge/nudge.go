// Package nudge wakes a goroutine without waiting for it.
package nudge

// A Nudge is received once for any number of sends since the last time.
type Nudge chan struct{}

// New returns a Nudge that has not been sent.
func New() Nudge { return make(Nudge, 1) }

// Send never blocks.
func (n Nudge) Send() {
	select {
	case n <- struct{}{}:
	default:
	}
}
