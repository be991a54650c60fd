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

// given returns when the order was given. A pause that the first release stored counts from its start.
func (o PauseOrder) given() time.Time {
	if o.Ordered.IsZero() && o.Pause != nil {
		return o.Pause.Since
	}
	return o.Ordered
}

// Supersedes reports whether an order wins over another. A pause wins a tie. Of two orders that the first release
// stored, neither wins, because that release kept no time for a resume.
func (o PauseOrder) Supersedes(other PauseOrder) bool {
	if o.Ordered.IsZero() && other.Ordered.IsZero() {
		return false
	}
	if o.given().Equal(other.given()) {
		return o.Pause != nil && other.Pause == nil
	}
	return o.given().After(other.given())
}

// Next returns the time for an order that follows this one, which is later even if its leader's clock is behind.
func (o PauseOrder) Next(leadersTime time.Time) time.Time {
	if leadersTime.After(o.given()) {
		return leadersTime
	}
	return o.given().Add(time.Nanosecond)
}

// with returns the order after a pause or a resume. A pause that is already in force keeps its reason and its age.
func (o PauseOrder) with(changes ChangeSet) PauseOrder {
	next := PauseOrder{Ordered: cmp.Or(changes.Ordered, changes.Since).Round(0)}
	if changes.Pause {
		next.Pause = cmp.Or(o.Pause, &changes.Claim)
	}
	if o.Ordered.IsZero() || next.Supersedes(o) { // any commit follows what the first release stored
		return next
	}
	return o
}
