package daemon

import (
	"context"
	"fmt"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/kernel/shaping"
	"github.com/nicd/nicd/internal/support/wake"
)

const checkQueuesEvery = time.Second

// A stuckQueueWatch finds the ports whose transmit queue has stopped.
type stuckQueueWatch struct {
	loop   *loop
	events *announcer
	peers  *peerIO
	// stuck is by port. The loop's lock guards it.
	stuck map[int]bool
}

// run reads the qdiscs of each port that loses probes. A read can block, so it is made outside the lock.
func (w *stuckQueueWatch) run(ctx context.Context) error {
	earlier := map[int]shaping.Backlogs{}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-wake.Aligned(checkQueuesEvery):
		}
		latest, stuck := map[int]shaping.Backlogs{}, map[int]bool{}
		for port, ifindex := range w.portsWithLoss() {
			latest[port] = shaping.ReadBacklogs(ifindex)
			stuck[port] = latest[port].IsStuckSince(earlier[port])
		}
		if len(earlier)+len(latest) > 0 {
			w.loop.handle(func() { w.setStuck(stuck) })
		}
		earlier = latest
	}
}

// portsWithLoss returns the ifindex of each port that loses probes, by port.
func (w *stuckQueueWatch) portsWithLoss() map[int]int {
	ports := map[int]int{}
	w.loop.withLock(func() {
		for i, port := range w.peers.ports {
			if w.loop.engine.HasLoss(i) {
				ports[i] = port.Index
			}
		}
	})
	return ports
}

func (w *stuckQueueWatch) setStuck(stuck map[int]bool) {
	for port, isStuck := range stuck {
		if isStuck && !w.stuck[port] {
			w.events.announcef(api.EventStuckQueue, "%s", stuckReason(w.peers.ports[port].Device))
		}
	}
	w.stuck = stuck
}

func stuckReason(device string) string {
	return fmt.Sprintf(`a transmit queue of %s is stuck, and connections with packets in it hang: `+
		`look at "tc -s qdisc show dev %[1]s", or set the port down and up`, device)
}

// stuckDevices returns the device of each stuck port, by port. The caller holds the lock.
func (w *stuckQueueWatch) stuckDevices() map[int]string {
	devices := map[int]string{}
	for port, isStuck := range w.stuck {
		if isStuck {
			devices[port] = w.peers.ports[port].Device
		}
	}
	return devices
}

// addStuckQueues adds the result of stuckDevices to the ports' status.
func addStuckQueues(ports []api.Port, stuck map[int]string) {
	for i, device := range stuck {
		if port := &ports[i]; port.State == api.StateUp {
			port.Code = api.CodeStuckQueue
			port.Reason = stuckReason(device)
		}
	}
}
