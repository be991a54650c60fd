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

// rdmaState is the RDMA side of the local ports. Its lists are in the order of the view's ports.
type rdmaState struct {
	ports          []linkstate.RDMA
	errorsLoggedAt []time.Time
	users          RDMAUsers
}

// SetRDMA reports the RDMA side of the local ports.
func (m *Manager) SetRDMA(ports []linkstate.RDMA) {
	before := m.rdma.ports
	m.rdma.ports = ports
	if before == nil {
		before = make([]linkstate.RDMA, len(ports))
		m.rdma.errorsLoggedAt = make([]time.Time, len(ports))
	}
	for i, port := range ports {
		m.announceRDMA(i, before[i], port)
	}
	for _, s := range m.sessions {
		if s.Channel != nil {
			s.Channel.RDMA(ports)
		}
	}
	if !slices.EqualFunc(before, ports, linkstate.RDMA.SamePlace) {
		m.Enforce()
	}
}

func (m *Manager) announceRDMA(i int, before, after linkstate.RDMA) {
	now, described := m.queue.Now(), api.RDMAOf(after)
	announce := func(kind api.EventType, words string) {
		name := m.view.Self.Ports[i].Name()
		message := text.OneLine(name + ": RDMA port " + described.Name() + " " + words)
		m.work.Events = append(m.work.Events, api.Event{
			Time: now, Type: kind, Port: name, Code: described.State, RDMA: described, Message: message,
		})
	}
	switch {
	case after.Lapsed() && !before.Lapsed():
		announce(api.EventRDMADown, described.Condition())
	case after.State == linkstate.RDMAReady && !after.SamePlace(before):
		announce(api.EventRDMAReady, described.Condition())
	case after.ErrorCount() > before.ErrorCount() && now.Sub(m.rdma.errorsLoggedAt[i]) >= errorLogInterval:
		m.rdma.errorsLoggedAt[i] = now
		announce(api.EventRDMAErrors, "counts errors: "+described.ErrorList())
	}
}

// rdmaDownHolds keep links off the ports whose RDMA side cannot be used, while any runtime might need it.
// Holds suit this job: they lose none of the kernel's traffic, bind both ends, and yield if there is no other path.
func (m *Manager) rdmaDownHolds() (holds []failover.Hold) {
	if !slices.ContainsFunc(m.sessions, func(s *Session) bool { return s.Channel != nil }) {
		return nil
	}
	for i, port := range m.rdma.ports {
		if port.Lapsed() {
			described := api.RDMAOf(port)
			words := "while " + described.Name() + " " + described.Condition()
			holds = append(holds, failover.Hold{Port: m.view.Self.Ports[i].Address, Words: words})
		}
	}
	return holds
}

// reviewRDMADownHolds must be called when a runtime attaches or leaves, since the holds depend on there being one.
func (m *Manager) reviewRDMADownHolds() {
	if slices.ContainsFunc(m.rdma.ports, linkstate.RDMA.Lapsed) {
		m.Enforce()
	}
}
