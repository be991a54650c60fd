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
		c.silent, n.ports[c.port].State = event.Verb == "silence", linkstate.PortUp
		if event.Verb == "fail" {
			n.ports[c.port].State = linkstate.PortNoCarrier
		}
		n.engine.SetPorts(r.now, n.ports)
		if r.wake(n); c.silent {
			r.after(alarmDelay, func() { r.raiseAlarms(c) })
		}
	}
}

// alarmDelay is how long the programs take to report a path whose traffic goes unanswered.
const alarmDelay = time.Millisecond

// raiseAlarms supposes that traffic was flowing on all of a port's paths.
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

// drain has each port's node rehearse, and then all of them move or none. Their peers follow.
func (r *run) drain(event config.Event) {
	var intent hold.ChangeSet
	var nodes []*node
	holds := map[*node][]failover.Hold{}
	for _, place := range event.Ports {
		n := r.cables[place.Address].node
		if !slices.Contains(nodes, n) {
			nodes, holds[n] = append(nodes, n), n.holds
		}
		intent.Changes = append(intent.Changes, hold.Change{Port: place.Address, Hold: event.Verb == "drain", Label: place.String()})
		holds[n] = withHold(holds[n], place.Address, event.Verb == "drain")
	}
	var rehearsals []*failover.SwitchPlan
	for _, n := range nodes {
		rehearsals = append(rehearsals, n.engine.PlanSwitch(r.now, r.now, intent, nil, holds[n]))
		r.wake(n)
	}
	deadline := r.now.Add(r.SwitchTimeout)
	var await func()
	await = func() {
		if r.now.Before(deadline) && slices.ContainsFunc(rehearsals, func(x *failover.SwitchPlan) bool { return !x.Finished() }) {
			r.after(time.Millisecond, await)
		} else if r.allAgree(event, rehearsals) {
			for i, n := range nodes {
				n.holds = holds[n]
				n.engine.SetHolds(r.now, n.holds)
				rehearsals[i].Apply(r.now)
				r.wake(n)
			}
		}
	}
	await()
}

func (r *run) allAgree(event config.Event, rehearsals []*failover.SwitchPlan) bool {
	agreed := true
	for _, rehearsal := range rehearsals {
		if _, refusal := rehearsal.End(); refusal != nil && agreed {
			agreed = false
			r.say(Line{"event": "switch-refused", "code": refusal.Code}, "%s %s is refused: %s", event.Verb, event.Words, refusal.Message)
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
