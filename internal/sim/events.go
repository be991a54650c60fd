package sim

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/linkstate"
)

func (r *run) play(event config.Event) {
	r.say(Line{"event": event.Verb, "ports": event.Words}, "%s %s", event.Verb, event.Words)
	if event.Verb == "drain" || event.Verb == "undrain" {
		r.drain(event)
		return
	}
	for _, place := range event.Ports {
		c := r.cables[place.Address]
		n := c.node
		c.silent = event.Verb == "silence"
		n.ports[c.port].State = linkstate.PortUp
		if event.Verb == "fail" {
			n.ports[c.port].State = linkstate.PortNoCarrier
		}
		n.engine.SetPorts(r.now, n.ports)
		r.wake(n)
		if c.silent {
			r.after(alarmDelay, func() { r.raiseAlarms(c) })
		}
	}
}

// alarmDelay is how long the programs take to report a path whose traffic goes unanswered.
const alarmDelay = time.Millisecond

// raiseAlarms reports silence on all of a port's paths, at both ends, as if each path had traffic.
func (r *run) raiseAlarms(c *cable) {
	n := c.node
	for path := range n.view.PathIDs() {
		if n.view.Paths[path].Local == c.port {
			far := r.cables[n.view.Remote(path).Address].node
			back, _ := far.view.FindPath(n.view.Remote(path).Address, n.view.Local(path).Address)
			n.engine.Alarm(r.now, path)
			far.engine.Alarm(r.now, back)
			r.wake(far)
		}
	}
	r.wake(n)
}

// drain has each port's node plan the switch, and then all of those nodes move or none. The peers follow.
func (r *run) drain(event config.Event) {
	var changes hold.ChangeSet
	var nodes []*node
	holds := map[*node][]failover.Hold{}
	for _, place := range event.Ports {
		n := r.cables[place.Address].node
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
		plans = append(plans, n.engine.PlanSwitch(r.now, r.now, changes, nil, holds[n]))
		r.wake(n)
	}
	deadline := r.now.Add(r.SwitchTimeout)
	var await func()
	await = func() {
		isPlanning := slices.ContainsFunc(plans, func(p *failover.SwitchPlan) bool { return !p.Finished() })
		if r.now.Before(deadline) && isPlanning {
			r.after(time.Millisecond, await)
		} else if r.allAgree(event, plans) {
			for i, n := range nodes {
				n.holds = holds[n]
				n.engine.SetHolds(r.now, n.holds)
				plans[i].Apply(r.now)
				r.wake(n)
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
			r.say(Line{"event": "switch-refused", "code": refusal.Code},
				"%s %s is refused: %s", event.Verb, event.Words, refusal.Message)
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
