package switchover

import (
	"net/netip"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/hold"
)

// SetUncovered reports the local ports' traffic that belongs to no link. It should come just before a switch's check.
func (b *Manager) SetUncovered(byPort map[netip.Addr]api.Uncovered) { b.uncovered = byPort }

// leftBehind objects if a drain would leave traffic on a port, for whoever pulls the cable next to cut.
func (b *Manager) leftBehind(intent hold.ChangeSet) *api.Refusal {
	for _, change := range intent.Changes {
		place, _ := b.view.Place(change.Port)
		if !intent.ByOperator() || !change.Hold || place.Node != b.view.Self.Name {
			continue
		}
		var refusal *api.Refusal
		if uncovered := b.uncovered[change.Port]; uncovered.Matters() {
			refusal = api.Refusef(api.CodeUncovered, "%s carries %v", place, uncovered)
		} else if address, found := b.engine.UnheldOnCable(change.Port, b.standing(intent)); found {
			other, _ := b.view.Place(address)
			refusal = api.Refusef(api.CodeUncovered, "%s shares its cable with %s: drain both", place, other)
		}
		if refusal != nil {
			refusal.Port = place.String()
			return refusal
		}
	}
	return nil
}
