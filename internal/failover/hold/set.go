// Package hold keeps the orders that links stay off ports, and the order to pause. It has no I/O and no clock.
package hold

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
)

// A Claim says who gave an order, why and when.
type Claim struct {
	Owner  string    `json:"owner"`
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since"`
}

// A Hold keeps links off a port. A group's hold covers that group's links, and any other hold covers all links.
type Hold struct {
	Port netip.Addr `json:"port"`
	Claim
}

// A Set is the holds and the pause that are in force on one node. Its methods never change the receiver.
type Set struct {
	Holds []Hold `json:"holds"`
	PauseOrder
}

// With returns the set after some changes. A hold that is already in force keeps its reason and its age.
func (s Set) With(changes ChangeSet) Set {
	wanted := make(map[netip.Addr]bool, len(changes.Changes))
	for _, change := range changes.Changes {
		wanted[change.Port] = change.Hold
	}
	s.Holds = slices.DeleteFunc(slices.Clone(s.Holds), func(h Hold) bool {
		stays, named := wanted[h.Port]
		if h.Owner != changes.Owner || !named {
			return false
		}
		delete(wanted, h.Port)
		return !stays
	})
	for _, change := range changes.Changes {
		if wanted[change.Port] {
			s.Holds = append(s.Holds, Hold{change.Port, changes.Claim})
		}
	}
	if changes.IsPause() {
		s.PauseOrder = s.with(changes)
	}
	return s
}

// Without returns the set less the holds that match.
func (s Set) Without(match func(Hold) bool) Set {
	s.Holds = slices.DeleteFunc(slices.Clone(s.Holds), match)
	return s
}

// Equal reports whether two sets have the same holds and the same pause.
func (s Set) Equal(other Set) bool {
	return s.Pause == other.Pause && slices.Equal(s.Holds, other.Holds)
}

// ByOperator reports whether the owner is an operator. A group's hold gives way to an operator's.
func (c Claim) ByOperator() bool { return !cluster.IsGroup(c.Owner) }
