// Package nudge wakes a goroutine without waiting for it.
package wake

// A Signal is received once for any number of sends since the last time.
type Signal chan struct{}

// New returns a Nudge that has not been sent.
func New() Signal { return make(Signal, 1) }

// Send never blocks.
func (n Signal) Send() {
	select {
	case n <- struct{}{}:
	default:
	}
}
