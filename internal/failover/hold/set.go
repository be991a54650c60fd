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

// A Hold keeps links off a port: a group's own links if a group owns it, and otherwise all.
type Hold struct {
	Port netip.Addr `json:"port"`
	Claim
}

// A Set is the orders that stand on one node. Its methods return a new one and leave it as it is.
type Set struct {
	Holds []Hold `json:"holds"`
	Pause *Claim `json:"pause,omitempty"`
}

// With returns the book after an intent. A hold that stands already keeps its reason and its age.
func (b Set) With(intent ChangeSet) Set {
	wanted := make(map[netip.Addr]bool, len(intent.Changes))
	for _, change := range intent.Changes {
		wanted[change.Port] = change.Hold
	}
	b.Holds = slices.DeleteFunc(slices.Clone(b.Holds), func(h Hold) bool {
		stays, named := wanted[h.Port]
		if h.Owner != intent.Owner || !named {
			return false
		}
		delete(wanted, h.Port)
		return !stays
	})
	for _, change := range intent.Changes {
		if wanted[change.Port] {
			b.Holds = append(b.Holds, Hold{change.Port, intent.Claim})
		}
	}
	if intent.Resume {
		b.Pause = nil
	} else if intent.Pause && b.Pause == nil {
		b.Pause = &intent.Claim
	}
	return b
}

// Without returns the book less the holds that match.
func (b Set) Without(match func(Hold) bool) Set {
	b.Holds = slices.DeleteFunc(slices.Clone(b.Holds), match)
	return b
}

// Equal reports whether two books give the same orders.
func (b Set) Equal(other Set) bool {
	return b.Pause == other.Pause && slices.Equal(b.Holds, other.Holds)
}

// ByOperator reports whether an order is an operator's, to which a group's gives way.
func (c Claim) ByOperator() bool { return !cluster.IsGroup(c.Owner) }
