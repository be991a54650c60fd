package switchover

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/linkstate"
)

// RDMAUsers says who had queue pairs on the local ports, attached to nicd or not. The maps are keyed by the port's
// index. A port that could not be counted has a failure.
type RDMAUsers struct {
	Began    time.Time
	Users    map[int][]api.RDMAUser
	Failures map[int]string
}

// SetRDMAUsers answers Work.RDMAUsers.
func (m *Manager) SetRDMAUsers(users RDMAUsers) { m.rdma.users = users }

// wantRDMAUsers asks for a count that began no earlier than since. The result reports whether that count has come.
func (m *Manager) wantRDMAUsers(since time.Time) (taken func() bool) {
	taken = func() bool { return !m.rdma.users.Began.Before(since) }
	if !taken() {
		m.work.RDMAUsers = m.rdma.ports
	}
	return taken
}

// AfterCountingRDMAUsers calls then with each local port's RDMA side, once there is a count that began no earlier than
// since, or at the deadline.
func (m *Manager) AfterCountingRDMAUsers(since, deadline time.Time, then func(map[netip.Addr]*api.RDMA)) {
	m.queue.When(m.wantRDMAUsers(since), deadline, func() {
		described := map[netip.Addr]*api.RDMA{}
		for i := range m.rdma.ports {
			described[m.view.Self.Ports[i].Address] = m.describeRDMA(i, since)
		}
		then(described)
	})
}

func (m *Manager) describeRDMA(port int, since time.Time) *api.RDMA {
	described := api.RDMAOf(m.rdma.ports[port])
	if described == nil {
		return nil
	}
	described.Unprotected = slices.DeleteFunc(slices.Clone(m.rdma.users.Users[port]), func(user api.RDMAUser) bool {
		return user.PID != 0 && slices.ContainsFunc(m.sessions, func(s *Session) bool { return s.PID == user.PID })
	})
	described.Unlisted = m.rdma.users.Failures[port]
	if m.rdma.users.Began.Before(since) {
		described.Unlisted = "the device is slow to list its queue pairs"
	}
	return described
}

// rdmaAtStake returns the local ports with working RDMA that an operator's change set would hold.
func (m *Manager) rdmaAtStake(changeSet hold.ChangeSet) (ports []int) {
	for _, change := range changeSet.Changes {
		at := slices.IndexFunc(m.view.Self.Ports, func(p cluster.Port) bool { return p.Address == change.Port })
		if !changeSet.ByOperator() || !change.Hold || at < 0 || at >= len(m.rdma.ports) {
			continue
		}
		if state := m.rdma.ports[at].State; state != linkstate.NoRDMA && state != linkstate.RDMADown {
			ports = append(ports, at)
		}
	}
	return ports
}

// hasQueuePairsAtStake reports whether a runtime has queue pairs on a port that a change set would hold. Such a runtime
// gets a vote even if none of its links is on the port, as happens after a fault that affects only RDMA.
func (m *Manager) hasQueuePairsAtStake(s *Session, changeSet hold.ChangeSet) bool {
	isSession := func(user api.RDMAUser) bool { return user.PID != 0 && user.PID == s.PID }
	return s.Channel != nil && slices.ContainsFunc(m.rdmaAtStake(changeSet), func(port int) bool {
		return slices.ContainsFunc(m.rdma.users.Users[port], isSession)
	})
}

// unmovedRDMAUsers objects if a drain would leave queue pairs on a port, since pulling the cable would then kill them.
func (m *Manager) unmovedRDMAUsers(ports []int, since time.Time) *api.Refusal {
	for _, port := range ports {
		place, _ := m.view.Place(m.view.Self.Ports[port].Address)
		var refusal *api.Refusal
		switch described := m.describeRDMA(port, since); {
		case len(described.Unprotected) > 0:
			refusal = api.Refusef(api.CodeRDMAInUse,
				"%s carries RDMA that nicd cannot move: %s", place, described.UserList())
		case described.Unlisted != "":
			refusal = api.Refusef(api.CodeRDMAInUse,
				"%s may carry RDMA that nicd cannot move: %s", place, described.Unlisted)
		default:
			continue
		}
		refusal.Port = place.String()
		return refusal
	}
	return nil
}
