package switchover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
)

// errorLogInterval is the least time between two events about one port's growing error counters.
const errorLogInterval = 10 * time.Minute

// rdmaPorts is the RDMA side of the local ports. Its lists are in the order of the view's ports.
type rdmaPorts struct {
	*env
	sessions *sessions
	programs *programs

	ports          []linkstate.RDMA
	errorsLoggedAt []time.Time
	users          RDMAUsers
}

// forget drops all that is known, for a view with other ports.
func (r *rdmaPorts) forget() { *r = rdmaPorts{env: r.env, sessions: r.sessions, programs: r.programs} }

// set takes the ports' latest state, and reports whether the holds may need to change.
func (r *rdmaPorts) set(ports []linkstate.RDMA) (hasChanged bool) {
	before := r.ports
	r.ports = ports
	if before == nil {
		before = make([]linkstate.RDMA, len(ports))
		r.errorsLoggedAt = make([]time.Time, len(ports))
	}
	for i, port := range ports {
		r.announceChange(i, before[i], port)
	}
	return !slices.EqualFunc(before, ports, linkstate.RDMA.SamePlace)
}

func (r *rdmaPorts) announceChange(i int, before, after linkstate.RDMA) {
	now, described := r.queue.Now(), api.RDMAOf(after)
	announce := func(kind api.EventType, words string) {
		name := r.view.Self.Ports[i].Name()
		message := text.OneLine(name + ": RDMA port " + described.Name() + " " + words)
		r.work.Events = append(r.work.Events, api.Event{
			Time: now, Type: kind, Port: name, Code: described.State, RDMA: described, Message: message,
		})
	}
	switch {
	case after.Lapsed() && !before.Lapsed():
		announce(api.EventRDMADown, described.Condition())
	case after.State == linkstate.RDMAReady && !after.SamePlace(before):
		announce(api.EventRDMAReady, described.Condition())
	case after.ErrorCount() > before.ErrorCount() && now.Sub(r.errorsLoggedAt[i]) >= errorLogInterval:
		r.errorsLoggedAt[i] = now
		announce(api.EventRDMAErrors, "counts errors: "+described.ErrorList())
	}
}

// downHolds keep links off the ports whose RDMA side cannot be used, while any runtime might need it.
// Holds suit this job: they lose none of the kernel's traffic, bind both ends, and yield if there is no other path.
func (r *rdmaPorts) downHolds() (holds []failover.Hold) {
	if !r.sessions.hasChannel() && len(*r.programs) == 0 {
		return nil
	}
	for i, port := range r.ports {
		if port.Lapsed() {
			described := api.RDMAOf(port)
			words := "while " + described.Name() + " " + described.Condition()
			holds = append(holds, failover.Hold{Port: r.view.Self.Ports[i].Address, Words: words})
		}
	}
	return holds
}

func (r *rdmaPorts) hasLapsed() bool { return slices.ContainsFunc(r.ports, linkstate.RDMA.Lapsed) }
