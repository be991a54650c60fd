package switchover

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/qos"
)

// roundsApart is the least time between rounds, so that a runtime that keeps changing its lease cannot load the daemon.
const roundsApart = 20 * time.Millisecond

// gatherLeasesFor delays the first round after a restart. Every runtime then has time to attach again, so that the
// quickest does not take an older lease's room.
const gatherLeasesFor = 500 * time.Millisecond

// A LeaseRequest is what a rank asks for. With no queue, it wants no lease.
type LeaseRequest struct {
	// Serial tells one lease from the next.
	Serial         uint64
	Since          time.Time
	Queue, Profile string
	Paces          bool
	Rate           int64
	Hint           wire.Hint
}

// A Grant answers the LeaseRequest that has the same Serial. It has a lease's grant, a refusal, or neither.
type Grant struct {
	Serial  uint64
	Lease   *qos.Grant
	Refusal error
}

// leaseState is the pool of leases, and the timing of the rounds that share the bandwidth among them.
type leaseState struct {
	pool qos.Pool
	// running says that a round is scheduled.
	running bool
	// wanted says that the next round should not wait for the pool's interval.
	wanted     bool
	firstRound time.Time
}

// RequestLease replaces the rank's lease if the serial is new, and its rate and hint.
func (s *Session) RequestLease(request LeaseRequest) {
	before := s.request
	s.request = request
	if before.Hint.Best != request.Hint.Best || !slices.Equal(before.Hint.Ports, request.Hint.Ports) {
		s.spreadHints()
	}
	if request.Serial != before.Serial {
		s.removeLease()
		s.askForLease()
	}
	if s.lease != nil {
		s.lease.Rate = request.Rate
	}
}

// askForLease puts the rank's request to a pool that does not have it. Only a refusal is answered at once. A lease that
// an earlier pool has granted starts as granted, so that it gets a warning before any eviction.
func (s *Session) askForLease() {
	isHeld := s.lease != nil && (s.lease.Grant.State == qos.Granted || s.lease.Grant.State == qos.Warned)
	s.lease = nil
	if err := s.addLease(isHeld); err != nil || s.lease == nil {
		s.Channel.Grant(Grant{Serial: s.request.Serial, Refusal: err})
	}
}

func (s *Session) addLease(isHeld bool) error {
	if s.request.Queue == "" {
		return nil
	}
	m := s.manager
	queue, queueErr := m.leases.pool.Leaf(s.request.Queue)
	amount, profileErr := m.leases.pool.Profile(s.request.Profile)
	if err := cmp.Or(queueErr, profileErr); err != nil {
		return err
	}
	s.lease = &qos.Lease{
		Owner: s.Group, Since: s.request.Since, Queue: queue, Want: amount,
		Paces: s.request.Paces, Links: s.leaseLinks(), Rate: s.request.Rate,
	}
	s.answered = false
	m.leases.pool.Add(s.lease, m.engine.Capacities(), isHeld)
	m.wantRound()
	return nil
}

func (s *Session) leaseLinks() *failover.LeaseLinks {
	home := slices.IndexFunc(s.manager.view.Self.Ports, func(p cluster.Port) bool { return p.Address == s.home })
	return s.manager.engine.LeaseLinks(home, s.group.Group)
}

func (s *Session) removeLease() {
	if s.lease != nil {
		s.manager.leases.pool.Remove(s.lease)
		s.manager.wantRound()
		s.lease = nil
	}
}

func (m *Manager) wantRound() {
	m.leases.wanted = true
	if !m.leases.running {
		m.leases.running = true
		m.queue.After(m.leases.firstRound.Sub(m.queue.Now()), m.round)
	}
}

// round shares the bandwidth among the leases. While there are any, it runs again at the pool's interval, or earlier
// after a change of lease or a failover. An early round waits until the engine has sent its triggered updates.
func (m *Manager) round() {
	m.leases.wanted = false
	before := map[*qos.Lease]qos.Grant{}
	for _, change := range m.leases.pool.Round(m.queue.Now(), m.engine.Capacities()) {
		before[change.Lease] = change.Before
	}
	for _, s := range m.sessions {
		if was, changed := before[s.lease]; changed || s.lease != nil && !s.answered {
			s.showGrant(was.State)
		}
	}
	m.leases.running = len(m.leases.pool.Leases) > 0
	if !m.leases.running {
		return
	}
	moves, due := m.engine.Moves(), m.queue.Now().Add(m.leases.pool.Interval)
	m.queue.After(roundsApart, func() {
		isNeeded := func() bool { return (m.leases.wanted || m.engine.Moves() != moves) && !m.engine.Behind() }
		m.queue.When(isNeeded, due, m.round)
	})
}

func (s *Session) showGrant(was qos.State) {
	m, grant := s.manager, s.lease.Grant
	about := fmt.Sprintf("the lease of %s in queue %s", s, s.request.Queue)
	switch {
	case grant.State == was:
	case grant.State == qos.Warned && m.leases.pool.Observe:
		m.announcef(api.EventWarned, "would have warned %s", about)
	case grant.State == qos.Warned:
		left := grant.Deadline.Sub(m.queue.Now()).Round(time.Millisecond)
		m.announcef(api.EventWarned,
			"warned %s: it is over its share, and is evicted in %v unless that ends", about, left)
	case grant.State == qos.Evicted:
		m.announcef(api.EventEvicted, "evicted %s: it waits for room", about)
	case grant.State == qos.Granted && was != qos.Waiting && !m.leases.pool.Observe:
		m.announcef(api.EventGranted, "%s has room again", about)
	}
	if m.leases.pool.Observe {
		grant = qos.Grant{Amount: s.lease.Want}
	}
	s.answered = true
	s.Channel.Grant(Grant{Serial: s.request.Serial, Lease: &grant})
}

func (m *Manager) describeLeases(status *api.Status) {
	if m.leases.pool.Queues == nil {
		return
	}
	ports := m.engine.Capacities()
	pool := &m.leases.pool
	if !m.leases.running || !pool.Ready() {
		pool = &qos.Pool{Settings: pool.Settings}
		pool.Round(m.queue.Now(), ports) // with no leases, it only measures the ports
	}
	for port := range ports {
		for queue := 0; queue < len(m.leases.pool.Queues) && ports[port].Device != ""; queue++ {
			s := pool.Standing(port, queue)
			status.Queues = append(status.Queues, api.Queue{
				Name: m.leases.pool.Queues[queue].Name, Device: ports[port].Device,
				Guarantee: api.AmountOf(s.Guarantee), Max: api.AmountOf(s.Max),
				Asked: api.AmountOf(s.Asked), Use: api.AmountOf(s.Used), Grant: api.AmountOf(s.Granted),
			})
		}
	}
	for _, s := range m.sessions {
		if l := s.lease; l != nil {
			status.Leases = append(status.Leases, api.Lease{
				Group: s.Group, Rank: s.Rank, Queue: s.request.Queue, Profile: s.request.Profile,
				State: l.Grant.State.String(), Asked: api.AmountOf(l.Want), Grant: api.AmountOf(l.Grant.Amount),
				Deadline: l.Grant.Deadline, Reason: l.Grant.Cause, Observed: m.leases.pool.Observe,
			})
		}
	}
}
