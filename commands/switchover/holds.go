package switchover

import (
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
)

// maxHoldsPerPort bounds the operators' holds. Groups are bounded by their channels.
const maxHoldsPerPort = 64

// kept returns the stored book after an intent. An operator's hold is stored by its port's node alone, and a group's by all of its nodes.
func (b *Manager) kept(intent hold.ChangeSet) hold.Set {
	return b.records.Set.With(intent).Without(func(h hold.Hold) bool {
		if h.Owner != intent.Owner {
			return false
		}
		place, known := b.view.Place(h.Port)
		return h.ByOperator() && known && place.Node != b.view.Self.Name || !h.ByOperator() && b.groups[h.Owner] == nil
	})
}

// standing returns the stored holds, with the provisional changes and then some further ones on top.
func (b *Manager) standing(further ...hold.ChangeSet) []failover.Hold {
	book := b.records.Set
	for _, x := range b.provisional {
		book = book.With(x.intent)
	}
	for _, intent := range further {
		book = book.With(intent)
	}
	holds := b.rdmaDownHolds()
	for _, h := range book.Holds {
		words := "by " + h.Owner
		if h.Reason != "" {
			words += " (" + h.Reason + ")"
		}
		if h.ByOperator() {
			holds = append(holds, failover.Hold{Port: h.Port, Words: words})
		} else if g := b.groups[h.Owner]; g != nil {
			holds = append(holds, failover.Hold{Port: h.Port, Group: g.Group, Words: words})
		}
	}
	return holds
}

// Enforce hands the engine the holds and the pause as they stand.
func (b *Manager) Enforce() {
	b.engine.SetHolds(b.queue.Now(), b.standing())
	b.engine.SetPaused(b.queue.Now(), b.records.Pause != nil)
}

// Holds lists those that are stored, and the pause. It leaves out a port that the configuration has lost. Its holds are kept, in case it returns.
func (b *Manager) Holds() []api.Hold {
	var list []api.Hold
	for _, h := range b.records.Holds {
		if place, known := b.view.Place(h.Port); known {
			list = append(list, api.Hold{Node: place.Node, Port: place.String(), Address: h.Port, Owner: h.Owner, Reason: h.Reason, Since: h.Since})
		}
	}
	if pause := b.records.Pause; pause != nil {
		list = append(list, api.Hold{Node: b.view.Self.Name, Owner: pause.Owner, Reason: pause.Reason, Since: pause.Since})
	}
	return list
}

// stillHeld returns the other owners' holds on the ports that an intent releases.
func (b *Manager) stillHeld(intent hold.ChangeSet) []api.Hold {
	released := map[netip.Addr]bool{}
	for _, change := range intent.Changes {
		released[change.Port] = !change.Hold
	}
	return slices.DeleteFunc(b.Holds(), func(h api.Hold) bool { return h.Owner == intent.Owner || !released[h.Address] })
}

func (b *Manager) checkRoom(after hold.Set) *api.Refusal {
	for _, port := range b.view.Self.Ports {
		if len(after.Without(func(h hold.Hold) bool { return h.Port != port.Address || !h.ByOperator() }).Holds) > maxHoldsPerPort {
			return api.Refusef(api.CodeTooLarge, "%s has %d owners' holds already", port.Name(), maxHoldsPerPort)
		}
	}
	return nil
}
