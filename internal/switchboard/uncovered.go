package switchboard

import (
	"net/netip"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/hold"
)

// SetUncovered reports the local ports' traffic that belongs to no link. It should come just before a switch's check.
func (b *Board) SetUncovered(byPort map[netip.Addr]api.Uncovered) { b.uncovered = byPort }

// leftBehind objects if a drain would leave traffic on a port, for whoever pulls the cable next to cut.
func (b *Board) leftBehind(intent hold.Intent) *api.Refusal {
	for _, change := range intent.Changes {
		if uncovered := b.uncovered[change.Port]; intent.Firm() && change.Hold && uncovered.Matters() {
			place, _ := b.view.Place(change.Port)
			refusal := api.Refusef(api.CodeUncovered, "%s carries %v", place, uncovered)
			refusal.Port = place.String()
			return refusal
		}
	}
	return nil
}
