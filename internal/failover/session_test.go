package failover

import (
	"testing"
	"time"

	"github.com/nicd/nicd/internal/peer/wire"
)

// Fast repeats to every peer would bury a node that starts in a large cluster.
func TestHellosAreRepeatedFastOnlyIfALinkIsOnABackup(t *testing.T) {
	meet := func(w *world, a *host) {
		a.engine.Receive(w.now, 0, Arrival{Ifindex: 1}, wire.Message{State: &wire.State{Role: wire.Steering}})
		a.engine.Reconnected(w.now, 0)
	}
	firstStart := func(w *world, a *host) {
		a.view = nil
		w.start(a)
		meet(w, a)
	}
	for _, c := range []struct {
		name     string
		onBackup bool
		happen   func(*world, *host)
	}{
		{"first start", false, firstStart},
		{"restart", false, (*world).start},
		{"restart on a backup", true, (*world).start},
		{"peer's reboot", false, meet},
		{"peer's reboot on a backup", true, meet},
	} {
		t.Run(c.name, func(t *testing.T) {
			w := startedWorld(0)
			a := w.hosts[0]
			if c.onBackup {
				a.cables[0].dropsOut = true
				w.run(5 * time.Second)
			}
			w.messageLoss = 1
			c.happen(w, a)
			w.run(3 * firstUpdateWait / 2)
			if hellos := a.engine.peers[0].unanswered; hellos != map[bool]int{false: 1, true: 2}[c.onBackup] {
				t.Errorf("%d hellos", hellos)
			}
		})
	}
}
