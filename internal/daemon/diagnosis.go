package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/kernel/shaping"
)

const checkQueuesEvery = time.Second

// watchStuckQueues reads the qdiscs of each port that loses probes. A read can block, so it is made outside the lock.
func (in *instance) watchStuckQueues(ctx context.Context) error {
	earlier := map[int]shaping.Backlogs{}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(checkQueuesEvery):
		}
		latest, stuck := map[int]shaping.Backlogs{}, map[int]bool{}
		for port, ifindex := range in.portsWithLoss() {
			latest[port] = shaping.ReadBacklogs(ifindex)
			stuck[port] = latest[port].IsStuckSince(earlier[port])
		}
		if len(earlier)+len(latest) > 0 {
			in.handle(func() { in.setStuck(stuck) })
		}
		earlier = latest
	}
}

// portsWithLoss returns the ifindex of each port that loses probes, by port.
func (in *instance) portsWithLoss() map[int]int {
	in.mu.Lock()
	defer in.mu.Unlock()
	ports := map[int]int{}
	for i, port := range in.ports {
		if in.engine.HasLoss(i) {
			ports[i] = port.Index
		}
	}
	return ports
}

func (in *instance) setStuck(stuck map[int]bool) {
	for port, isStuck := range stuck {
		if isStuck && !in.stuck[port] {
			in.announcef(api.EventStuckQueue, "%s", stuckReason(in.ports[port].Device))
		}
	}
	in.stuck = stuck
}

func stuckReason(device string) string {
	return fmt.Sprintf(`a transmit queue of %s is stuck, and connections with packets in it hang: `+
		`look at "tc -s qdisc show dev %[1]s", or set the port down and up`, device)
}

// addPortCauses adds to the ports' status the faults that only this host's stack knows of. The caller holds the lock.
func (in *instance) addPortCauses(ports []api.Port) {
	for i := range ports {
		port := &ports[i]
		port.Probes.Refused = in.sockets.Refused(i)
		if in.stuck[i] && port.State == api.StateUp {
			port.Code = api.CodeStuckQueue
			port.Reason = stuckReason(in.ports[i].Device)
		}
	}
}

// addLinkCauses adds this host's send errors to the links' status. The caller holds the lock.
func (in *instance) addLinkCauses(links []api.Link) {
	for i := range links {
		link := &links[i]
		home, _ := in.view.FindPath(link.Local, link.Remote)
		if link.Code != api.CodeSilent && link.Code != api.CodeNoPath && link.Code != api.CodeNoHello {
			continue
		}
		if err := in.sockets.SendError(home); errors.Is(err, unix.EPERM) {
			link.Reason += "; this host's firewall drops nicd's packets as they leave"
		} else if err != nil {
			link.Reason += "; this host refuses to send nicd's packets: " + err.Error()
		}
	}
}
