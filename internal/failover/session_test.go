package failover_test

import (
	"testing"
	"time"

	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/peer/wire"
)

// Fast repeats to every peer would bury a node that starts in a large cluster.
func TestHellosAreRepeatedFastOnlyIfALinkIsOnABackup(t *testing.T) {
	meet := func(w *world, a *host) {
		hello := wire.Message{State: &wire.State{Role: wire.Steering}}
		a.Engine.Receive(w.Now(), 0, failover.Arrival{Ifindex: 1}, hello)
		a.Engine.Reconnected(w.Now(), 0)
	}
	firstStart := func(w *world, a *host) {
		a.Reboot()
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
			w.run(3 * failover.FirstUpdateWait / 2)
			if hellos := a.Engine.Unanswered(0); hellos != map[bool]int{false: 1, true: 2}[c.onBackup] {
				t.Errorf("%d hellos", hellos)
			}
		})
	}
}
