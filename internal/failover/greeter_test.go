package failover

import (
	"slices"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

func TestFirstHellosWaitForTheProofs(t *testing.T) {
	// greeted counts the peers that get a hello in half a second. An answer has no label, so nothing is proven.
	greeted := func(doAnswer bool) int {
		up := slices.Repeat([]linkstate.Port{{State: linkstate.PortUp}}, 8)
		settings := Settings{Silence: time.Millisecond, Role: wire.Steering}
		settings.Evidence = func(cluster.PathID) linkstate.Evidence { return linkstate.Evidence{} }
		e := New(Epoch, largeEngine().view, settings, up, nil)
		peers := map[int]bool{}
		for now := Epoch; now.Sub(Epoch) < time.Second/2; now = latest(now, e.Due()) {
			messages := e.Step(now).Messages
			e.Done(now)
			for _, message := range messages {
				peer := e.view.Paths[message.Path].Peer
				if doAnswer && !peers[peer] {
					e.Receive(now, peer, Arrival{}, wire.Message{State: &wire.State{Role: wire.Steering}})
				}
				peers[peer] = true
			}
		}
		return len(peers)
	}
	if count := greeted(false); count < mostHelloRate/2 {
		t.Errorf("with no proof to wait for, only %d peers were greeted", count)
	}
	if count := greeted(true); count > 2*mostProving/linksOfOne {
		t.Errorf("%d peers were greeted although no proof has passed", count)
	}
}
