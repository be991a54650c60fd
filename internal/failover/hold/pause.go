package hold

import (
	"cmp"
	"time"
)

// A PauseOrder is the latest pause or resume that a node knows of. The later order always wins, so orders need not
// exclude each other, and nodes that take them in any sequence end up alike.
type PauseOrder struct {
	// Pause is nil after a resume.
	Pause *Claim `json:"pause,omitempty"`
	// Ordered is zero if there has been no order, or if the first release stored it.
	Ordered time.Time `json:"pause_ordered,omitzero"`
}

// Supersedes reports whether an order wins over another. A pause wins a tie, and an order without a time never wins.
func (o PauseOrder) Supersedes(other PauseOrder) bool {
	if o.Ordered.Equal(other.Ordered) {
		return !o.Ordered.IsZero() && o.Pause != nil && other.Pause == nil
	}
	return o.Ordered.After(other.Ordered)
}

// Next returns the time for an order that follows this one, which is later even if its leader's clock is behind.
func (o PauseOrder) Next(given time.Time) time.Time {
	if given.After(o.Ordered) {
		return given
	}
	return o.Ordered.Add(time.Nanosecond)
}

// with returns the order after a pause or a resume. A pause that is already in force keeps its reason and its age.
func (o PauseOrder) with(changes ChangeSet) PauseOrder {
	next := PauseOrder{Ordered: cmp.Or(changes.Ordered, changes.Since).Round(0)}
	if changes.Pause {
		next.Pause = cmp.Or(o.Pause, &changes.Claim)
	}
	if next.Supersedes(o) {
		return next
	}
	return o
}
