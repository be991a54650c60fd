package switchover

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
)

// A port's growing error counters are logged no more often than this.
const errorNewsEvery = 10 * time.Minute

// rdma is the RDMA side of the local ports, in the order of the view's.
type rdma struct {
	rdmaPorts []linkstate.RDMA
	errorNews []time.Time
	rdmaUsers RDMAUsers
}

// A RDMAUsers says who had queue pairs on the local ports, attached or not. A port that could not be counted has a failure.
type RDMAUsers struct {
	Began    time.Time
	Users    map[int][]api.RDMAUser
	Failures map[int]string
}

// SetRDMA reports the RDMA side of the local ports.
func (b *Manager) SetRDMA(ports []linkstate.RDMA) {
	before := b.rdmaPorts
	if b.rdmaPorts = ports; before == nil {
		before, b.errorNews = make([]linkstate.RDMA, len(ports)), make([]time.Time, len(ports))
	}
	for i, port := range ports {
		b.announceRDMA(i, before[i], port)
	}
	for _, s := range b.sessions {
		if s.Channel != nil {
			s.Channel.RDMA(ports)
		}
	}
	if !slices.EqualFunc(before, ports, linkstate.RDMA.SamePlace) {
		b.Enforce()
	}
}

func (b *Manager) announceRDMA(i int, before, after linkstate.RDMA) {
	now, described := b.queue.Now(), api.RDMAOf(after)
	announce := func(kind api.EventType, words string) {
		name := b.view.Self.Ports[i].Name()
		message := text.OneLine(name + ": RDMA port " + described.Name() + " " + words)
		b.work.Events = append(b.work.Events, api.Event{Time: now, Type: kind, Port: name, Code: described.State, RDMA: described, Message: message})
	}
	switch {
	case after.Lapsed() && !before.Lapsed():
		announce(api.EventRDMADown, described.Condition())
	case after.State == linkstate.RDMAReady && !after.SamePlace(before):
		announce(api.EventRDMAReady, described.Condition())
	case after.ErrorCount() > before.ErrorCount() && now.Sub(b.errorNews[i]) >= errorNewsEvery:
		b.errorNews[i] = now
		announce(api.EventRDMAErrors, "counts errors: "+described.ErrorList())
	}
}

// rdmaDownHolds keep links off the ports whose RDMA side cannot be used, while any runtime might need it.
// As holds they lose none of the kernel's traffic, bind both ends, and yield if there is no other path.
func (b *Manager) rdmaDownHolds() (holds []failover.Hold) {
	if !slices.ContainsFunc(b.sessions, func(s *Session) bool { return s.Channel != nil }) {
		return nil
	}
	for i, port := range b.rdmaPorts {
		if port.Lapsed() {
			described := api.RDMAOf(port)
			holds = append(holds, failover.Hold{Port: b.view.Self.Ports[i].Address, Words: "while " + described.Name() + " " + described.Condition()})
		}
	}
	return holds
}

// reviewRDMADownHolds is for when a runtime comes or goes.
func (b *Manager) reviewRDMADownHolds() {
	if slices.ContainsFunc(b.rdmaPorts, linkstate.RDMA.Lapsed) {
		b.Enforce()
	}
}

// SetRDMAUsers answers Work.Census.
func (b *Manager) SetRDMAUsers(rdmaUsers RDMAUsers) { b.rdmaUsers = rdmaUsers }

// wantRDMAUsers asks for one that began no earlier than a time. The function that it returns reports whether that has come.
func (b *Manager) wantRDMAUsers(since time.Time) (taken func() bool) {
	taken = func() bool { return !b.rdmaUsers.Began.Before(since) }
	if !taken() {
		b.work.RDMAUsers = b.rdmaPorts
	}
	return taken
}

// AfterCountingRDMAUsers calls then with each local port's RDMA side, once there is a census as recent as since, or at the deadline.
func (b *Manager) AfterCountingRDMAUsers(since, deadline time.Time, then func(map[netip.Addr]*api.RDMA)) {
	b.queue.When(b.wantRDMAUsers(since), deadline, func() {
		described := map[netip.Addr]*api.RDMA{}
		for i := range b.rdmaPorts {
			described[b.view.Self.Ports[i].Address] = b.describeRDMA(i, since)
		}
		then(described)
	})
}

func (b *Manager) describeRDMA(port int, since time.Time) *api.RDMA {
	described := api.RDMAOf(b.rdmaPorts[port])
	if described == nil {
		return nil
	}
	described.Unprotected = slices.DeleteFunc(slices.Clone(b.rdmaUsers.Users[port]), func(user api.RDMAUser) bool {
		return user.PID != 0 && slices.ContainsFunc(b.sessions, func(s *Session) bool { return s.PID == user.PID })
	})
	if described.Unlisted = b.rdmaUsers.Failures[port]; b.rdmaUsers.Began.Before(since) {
		described.Unlisted = "the device is slow to list its queue pairs"
	}
	return described
}

// rdmaAtStake returns the local ports with working RDMA that an operator's intent would hold.
func (b *Manager) rdmaAtStake(intent hold.ChangeSet) (ports []int) {
	for _, change := range intent.Changes {
		at := slices.IndexFunc(b.view.Self.Ports, func(p cluster.Port) bool { return p.Address == change.Port })
		if intent.ByOperator() && change.Hold && at >= 0 && at < len(b.rdmaPorts) && b.rdmaPorts[at].State != linkstate.NoRDMA && b.rdmaPorts[at].State != linkstate.RDMADown {
			ports = append(ports, at)
		}
	}
	return ports
}

// hasQueuePairsAtStake gives a say to a runtime that may be using a port without its link being there, as after a fault that only RDMA has.
func (b *Manager) hasQueuePairsAtStake(s *Session, intent hold.ChangeSet) bool {
	return s.Channel != nil && slices.ContainsFunc(b.rdmaAtStake(intent), func(port int) bool {
		return slices.ContainsFunc(b.rdmaUsers.Users[port], func(user api.RDMAUser) bool { return user.PID != 0 && user.PID == s.PID })
	})
}

// unmovedRDMAUsers objects if a drain would leave queue pairs behind, for whoever pulls the cable next to kill.
func (b *Manager) unmovedRDMAUsers(ports []int, since time.Time) *api.Refusal {
	for _, port := range ports {
		place, _ := b.view.Place(b.view.Self.Ports[port].Address)
		var refusal *api.Refusal
		switch described := b.describeRDMA(port, since); {
		case len(described.Unprotected) > 0:
			refusal = api.Refusef(api.CodeRDMAInUse, "%s carries RDMA that nicd cannot move: %s", place, described.UserList())
		case described.Unlisted != "":
			refusal = api.Refusef(api.CodeRDMAInUse, "%s may carry RDMA that nicd cannot move: %s", place, described.Unlisted)
		default:
			continue
		}
		refusal.Port = place.String()
		return refusal
	}
	return nil
}
