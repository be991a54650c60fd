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
	Users    map[int][]RDMAUser
	Failures map[int]string
}

// wantUsers asks for a count that began no earlier than since. The result reports whether that count has come.
func (r *rdmaPorts) wantUsers(since time.Time) (taken func() bool) {
	taken = func() bool { return !r.users.Began.Before(since) }
	if !taken() {
		r.work.RDMAUsers = r.ports
	}
	return taken
}

func (r *rdmaPorts) describeAll(since time.Time) map[netip.Addr]*api.RDMA {
	described := map[netip.Addr]*api.RDMA{}
	for i := range r.ports {
		described[r.view.Self.Ports[i].Address] = r.describe(i, since)
	}
	return described
}

func (r *rdmaPorts) describe(port int, since time.Time) *api.RDMA {
	described := api.RDMAOf(r.ports[port])
	if described == nil {
		return nil
	}
	for _, user := range r.users.Users[port] {
		unprotected, protected := r.sortOut(user, port)
		described.Protected += protected
		if unprotected.QueuePairs > 0 && !r.sessions.hasProcess(user) {
			described.Unprotected = append(described.Unprotected, unprotected)
		}
	}
	described.Unlisted = r.users.Failures[port]
	if r.users.Began.Before(since) {
		described.Unlisted = "the device is slow to list its queue pairs"
	}
	return described
}

// atStake returns the local ports with working RDMA that an operator's change set would hold.
func (r *rdmaPorts) atStake(changeSet hold.ChangeSet) (ports []int) {
	for _, change := range changeSet.Changes {
		at := slices.IndexFunc(r.view.Self.Ports, func(p cluster.Port) bool { return p.Address == change.Port })
		if !changeSet.ByOperator() || !change.Hold || at < 0 || at >= len(r.ports) {
			continue
		}
		if state := r.ports[at].State; state != linkstate.NoRDMA && state != linkstate.RDMADown {
			ports = append(ports, at)
		}
	}
	return ports
}

// hasQueuePairsAtStake reports whether a runtime has queue pairs on a port that a change set would hold. Such a runtime
// gets a vote even if none of its links is on the port, as happens after a fault that affects only RDMA.
func (r *rdmaPorts) hasQueuePairsAtStake(s *Session, changeSet hold.ChangeSet) bool {
	return s.Channel != nil && slices.ContainsFunc(r.atStake(changeSet), func(port int) bool {
		return slices.ContainsFunc(r.users.Users[port], s.isProcess)
	})
}

// unmovedUsers objects if a drain would leave queue pairs on a port, since pulling the cable would then kill them.
func (r *rdmaPorts) unmovedUsers(ports []int, since time.Time) *api.Refusal {
	for _, port := range ports {
		place, _ := r.view.Place(r.view.Self.Ports[port].Address)
		var refusal *api.Refusal
		switch described := r.describe(port, since); {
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
