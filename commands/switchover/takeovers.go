package switchover

import (
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
)

// takeoverHolds keep links off the ports that are taken over for a fault.
func (e *env) takeoverHolds() (holds []failover.Hold) {
	if e.settings.Takeovers == nil {
		return nil
	}
	for _, h := range e.settings.Takeovers.Holds() {
		holds = append(holds, failover.Hold{Port: h.Port, Words: h.Words})
	}
	return holds
}

// drained lists the ports that operators hold. A group's hold moves only that group's links, and so no whole port.
func drained(set hold.Set) (ports []netip.Addr) {
	for _, h := range set.Holds {
		if h.ByOperator() {
			ports = append(ports, h.Port)
		}
	}
	slices.SortFunc(ports, netip.Addr.Compare)
	return slices.Compact(ports)
}

// stranded objects if a drain would leave a port's traffic with hosts without nicd dependent on a drained cable.
func (m *Manager) stranded(changeSet hold.ChangeSet) (refusal *api.Refusal) {
	takeovers := m.settings.Takeovers
	if takeovers == nil {
		return nil
	}
	held := drained(m.holds.inForce(changeSet))
	if device, address, found := takeovers.Stranded(m.queue.Now(), held); found {
		place, _ := m.view.Place(address)
		refusal = api.Refusef(api.CodeUncovered, "no port would be left to take %s over from %s", device, place)
		refusal.Port = place.String()
	} else if reason, address, found := takeovers.NeedsCable(held); found {
		place, _ := m.view.Place(address)
		refusal = api.Refusef(api.CodeUncovered, "the cable of %s could not be pulled, since %s", place, reason)
		refusal.Port = place.String()
	}
	return refusal
}
