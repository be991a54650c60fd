package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/shaping"
)

const checkQueuesEvery = time.Second

// watchStuckQueues reads the qdisc of each silent port. One that holds packets and sends none between two readings is
// stuck. It reads between turns, since a read can block.
func (in *instance) watchStuckQueues(ctx context.Context) error {
	earlier := map[int]shaping.Queue{}
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(checkQueuesEvery):
		}
		latest, stuck := map[int]shaping.Queue{}, map[int]bool{}
		for port, ifindex := range in.silentPorts() {
			latest[port] = shaping.ReadQueue(ifindex)
			before, after := earlier[port], latest[port]
			stuck[port] = before.Waiting > 0 && after.Waiting > 0 && after.Sent == before.Sent
		}
		if len(earlier)+len(latest) > 0 {
			in.turn(func() { in.setStuck(stuck) })
		}
		earlier = latest
	}
}

// silentPorts gives their ifindexes.
func (in *instance) silentPorts() map[int]int {
	in.mu.Lock()
	defer in.mu.Unlock()
	silent := map[int]int{}
	for i, port := range in.ports {
		if in.engine.IsSilent(i) {
			silent[i] = port.Index
		}
	}
	return silent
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
	return fmt.Sprintf(`the transmit queue of %s is stuck, and connections with packets in it hang: `+
		`look at "tc -s qdisc show dev %[1]s", or set the port down and up`, device)
}

// addPortCauses adds what only this host's stack knows of a fault. It is called in a turn.
func (in *instance) addPortCauses(ports []api.Port) {
	for i := range ports {
		port := &ports[i]
		port.Probes.Refused = in.transport.Refused(i)
		if in.stuck[i] && port.State == api.StateUp {
			port.Code = api.CodeStuckQueue
			port.Reason = stuckReason(in.ports[i].Device)
		}
	}
}

// addLinkCauses does the same for links.
func (in *instance) addLinkCauses(links []api.Link) {
	for i := range links {
		link := &links[i]
		home, _ := in.view.FindPath(link.Local, link.Remote)
		if ban := in.reconciler.WhyNoDetour(in.view.Paths[home].Local); ban != "" && !link.Protected {
			link.Reason += "; " + ban
		}
		if link.Code != api.CodeSilent && link.Code != api.CodeNoPath && link.Code != api.CodeNoHello {
			continue
		}
		if err := in.transport.SendError(home); errors.Is(err, unix.EPERM) {
			link.Reason += "; this host's firewall drops nicd's packets as they leave"
		} else if err != nil {
			link.Reason += "; this host refuses to send nicd's packets: " + err.Error()
		}
	}
}
