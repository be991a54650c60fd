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

// kept returns the holds that this node stores once a change set is committed. An operator's hold is stored by its
// port's node alone, and a group's hold by every node that has the group.
func (m *Manager) kept(changeSet hold.ChangeSet) hold.Set {
	return m.records.Set.With(changeSet).Without(func(h hold.Hold) bool {
		if h.Owner != changeSet.Owner {
			return false
		}
		if !h.ByOperator() {
			return m.groups[h.Owner] == nil
		}
		place, known := m.view.Place(h.Port)
		return known && place.Node != m.view.Self.Name
	})
}

// standing returns the holds in force: the stored ones, then the provisional changes, then any further changes.
func (m *Manager) standing(further ...hold.ChangeSet) []failover.Hold {
	set := m.records.Set
	for _, r := range m.provisional {
		set = set.With(r.changeSet)
	}
	for _, changeSet := range further {
		set = set.With(changeSet)
	}
	holds := m.rdmaDownHolds()
	for _, h := range set.Holds {
		words := "by " + h.Owner
		if h.Reason != "" {
			words += " (" + h.Reason + ")"
		}
		if h.ByOperator() {
			holds = append(holds, failover.Hold{Port: h.Port, Words: words})
		} else if g := m.groups[h.Owner]; g != nil {
			holds = append(holds, failover.Hold{Port: h.Port, Group: g.Group, Words: words})
		}
	}
	return holds
}

// Enforce gives the engine the holds in force, and the pause.
func (m *Manager) Enforce() {
	m.engine.SetHolds(m.queue.Now(), m.standing())
	m.engine.SetPaused(m.queue.Now(), m.records.Pause != nil)
}

// Holds lists the stored holds and the pause. It omits the holds on a port that has left the configuration, although
// they stay stored in case the port returns.
func (m *Manager) Holds() []api.Hold {
	var list []api.Hold
	for _, h := range m.records.Holds {
		if place, known := m.view.Place(h.Port); known {
			list = append(list, api.Hold{
				Node: place.Node, Port: place.String(), Address: h.Port,
				Owner: h.Owner, Reason: h.Reason, Since: h.Since,
			})
		}
	}
	if pause := m.records.Pause; pause != nil {
		list = append(list, api.Hold{
			Node: m.view.Self.Name, Owner: pause.Owner, Reason: pause.Reason, Since: pause.Since,
		})
	}
	return list
}

// stillHeld returns the other owners' holds on the ports that a change set releases.
func (m *Manager) stillHeld(changeSet hold.ChangeSet) []api.Hold {
	released := map[netip.Addr]bool{}
	for _, change := range changeSet.Changes {
		released[change.Port] = !change.Hold
	}
	return slices.DeleteFunc(m.Holds(), func(h api.Hold) bool {
		return h.Owner == changeSet.Owner || !released[h.Address]
	})
}

func (m *Manager) checkRoom(after hold.Set) *api.Refusal {
	for _, port := range m.view.Self.Ports {
		onPort := after.Without(func(h hold.Hold) bool { return h.Port != port.Address || !h.ByOperator() })
		if len(onPort.Holds) > maxHoldsPerPort {
			return api.Refusef(api.CodeTooLarge, "%s has %d owners' holds already", port.Name(), maxHoldsPerPort)
		}
	}
	return nil
}
