package sim

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/internal/sim/network"
	"github.com/nicd/nicd/linkstate"
)

func (r *run) play(event config.Event) {
	r.say(Line{"event": event.Verb, "ports": event.Words}, "%s %s", event.Verb, event.Words)
	if event.Verb == "drain" || event.Verb == "undrain" {
		r.drain(event)
		return
	}
	for _, place := range event.Ports {
		port, state := r.Port(place.Address), linkstate.PortUp
		if event.Verb == "fail" {
			state = linkstate.PortNoCarrier
		}
		port.Silent = event.Verb == "silence"
		port.SetState(state)
		if port.Silent {
			r.sendTraffic(port)
		}
	}
}

// A silenced port's links send this many packets, which last until the programs have raised their alarms.
const (
	packets        = 8
	packetInterval = 200 * time.Microsecond
)

// sendTraffic has both ends send on each link that a port carries.
func (r *run) sendTraffic(port *network.Port) {
	type end struct {
		node *network.Node
		link cluster.LinkID
	}
	var ends []end
	n := port.Node
	for link := range n.View.LinkIDs() {
		if local, _ := n.Ends(n.PathOf(link)); local == port {
			local, remote := n.Ends(n.View.Home(link))
			back, _ := remote.Node.View.FindLink(remote.Address, local.Address)
			ends = append(ends, end{n, link}, end{remote.Node, back})
		}
	}
	for i := range time.Duration(packets) {
		r.After(i*packetInterval, func() {
			for _, e := range ends {
				e.node.Send(e.link, nil)
			}
		})
	}
}

// drain has each port's node plan the switch, and then all of those nodes move or none. The peers follow.
func (r *run) drain(event config.Event) {
	var changes hold.ChangeSet
	var nodes []*node
	holds := map[*node][]failover.Hold{}
	for _, place := range event.Ports {
		n, _ := r.locate(place.Address)
		if !slices.Contains(nodes, n) {
			nodes = append(nodes, n)
			holds[n] = n.holds
		}
		change := hold.Change{Port: place.Address, Hold: event.Verb == "drain", Label: place.String()}
		changes.Changes = append(changes.Changes, change)
		holds[n] = withHold(holds[n], place.Address, event.Verb == "drain")
	}
	var plans []*failover.SwitchPlan
	for _, n := range nodes {
		plans = append(plans, n.Engine.PlanSwitch(r.Now(), r.Now(), changes, nil, holds[n]))
		n.Wake()
	}
	deadline := r.Now().Add(r.SwitchTimeout)
	var await func()
	await = func() {
		isPlanning := slices.ContainsFunc(plans, func(p *failover.SwitchPlan) bool { return !p.Finished() })
		if r.Now().Before(deadline) && isPlanning {
			r.After(time.Millisecond, await)
		} else if r.allAgree(event, plans) {
			for i, n := range nodes {
				n.holds = holds[n]
				n.Engine.SetHolds(r.Now(), n.holds)
				plans[i].Apply(r.Now())
				n.Wake()
			}
		}
	}
	await()
}

func (r *run) allAgree(event config.Event, plans []*failover.SwitchPlan) bool {
	agreed := true
	for _, plan := range plans {
		if _, refusal := plan.End(); refusal != nil && agreed {
			agreed = false
			worded := report.Refusal(refusal)
			r.say(Line{"event": "switch-refused", "code": worded.Code},
				"%s %s is refused: %s", event.Verb, event.Words, worded.Message)
		}
	}
	return agreed
}

func withHold(holds []failover.Hold, port netip.Addr, held bool) []failover.Hold {
	holds = slices.DeleteFunc(slices.Clone(holds), func(h failover.Hold) bool { return h.Port == port })
	if held {
		holds = append(holds, failover.Hold{Port: port, Words: "by operator"})
	}
	return holds
}
