package switchover

import (
	"net/netip"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/hold"
)

// SetUncovered reports the local ports' traffic that belongs to no link. Call it just before a switch's check.
func (m *Manager) SetUncovered(byPort map[netip.Addr]api.Uncovered) { m.uncovered = byPort }

// leftBehind objects if a drain would leave traffic on a port, since pulling the cable would then cut that traffic.
func (m *Manager) leftBehind(changeSet hold.ChangeSet) *api.Refusal {
	for _, change := range changeSet.Changes {
		place, _ := m.view.Place(change.Port)
		if !changeSet.ByOperator() || !change.Hold || place.Node != m.view.Self.Name {
			continue
		}
		var refusal *api.Refusal
		if uncovered := m.uncovered[change.Port]; uncovered.Matters() {
			refusal = api.Refusef(api.CodeUncovered, "%s carries %v", place, uncovered)
		} else if address, found := m.engine.UnheldOnCable(change.Port, m.holds.standing(changeSet)); found {
			other, _ := m.view.Place(address)
			refusal = api.Refusef(api.CodeUncovered, "%s shares its cable with %s: drain both", place, other)
		}
		if refusal != nil {
			refusal.Port = place.String()
			return refusal
		}
	}
	return nil
}
