package failover

import (
	"testing"

	"github.com/nicd/nicd/internal/peer/wire"
)

// Hellos come in a steady sequence, and a peer of the first release cannot say what its latest pause or resume is.
func TestEachPeerThatDisagreesOnThePauseIsNamedInTurn(t *testing.T) {
	const peers = 3
	e := largeEngine()
	named := map[string]bool{}
	for range peers {
		for peer := range peers {
			e.Receive(Epoch, peer, Arrival{}, wire.Message{State: &wire.State{Role: wire.Steering, Paused: true}})
		}
		named[e.DisagreesOnPause()] = true
		e.ForgetDisagreement(Epoch)
	}
	if len(named) != peers {
		t.Errorf("of %d peers, only these were named: %v", peers, named)
	}
}
