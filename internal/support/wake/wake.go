// Package wake wakes a goroutine without waiting for it.
package wake

// A Signal is a channel that merges sends: any number of sends since the last receive wake the receiver once.
type Signal chan struct{}

// New returns a Signal that has not been sent.
func New() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}
