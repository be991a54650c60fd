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

// roundsApart keeps a runtime that changes its mind all the time from occupying the daemon.
const roundsApart = 20 * time.Millisecond

// gatherLeasesFor gives every runtime time to attach again after a restart, so that the quickest does not take an older lease's room.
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

// A Grant answers the wish with a serial. It has a lease's grant, a refusal, or neither.
type Grant struct {
	Serial  uint64
	Lease   *qos.Grant
	Refusal error
}

// sharing is the board's part in it.
type sharing struct {
	pool qos.Pool
	// running: a round is waited for. wanted: it should not wait for its time.
	running, wanted bool
	firstRound      time.Time
}

// RequestLease replaces the rank's lease if the serial is new, and its rate and hint.
func (s *Session) RequestLease(request LeaseRequest) {
	before := s.request
	s.request = request
	if before.Hint.Best != request.Hint.Best || !slices.Equal(before.Hint.Ports, request.Hint.Ports) {
		s.spreadHints()
	}
	if request.Serial != before.Serial {
		s.release()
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
	if err := s.take(isHeld); err != nil || s.lease == nil {
		s.Channel.Grant(Grant{Serial: s.request.Serial, Refusal: err})
	}
}

func (s *Session) take(isHeld bool) error {
	if s.request.Queue == "" {
		return nil
	}
	b := s.manager
	queue, queueErr := b.pool.Leaf(s.request.Queue)
	amount, profileErr := b.pool.Profile(s.request.Profile)
	if err := cmp.Or(queueErr, profileErr); err != nil {
		return err
	}
	s.lease = &qos.Lease{
		Owner: s.Group, Since: s.request.Since, Queue: queue, Want: amount, Paces: s.request.Paces, Links: s.leaseLinks(),
		Rate: s.request.Rate,
	}
	s.answered = false
	b.pool.Add(s.lease, b.engine.Capacities(), isHeld)
	b.wantRound()
	return nil
}

func (s *Session) leaseLinks() *failover.LeaseLinks {
	home := slices.IndexFunc(s.manager.view.Self.Ports, func(p cluster.Port) bool { return p.Address == s.home })
	return s.manager.engine.LeaseLinks(home, s.group.Group)
}

func (s *Session) release() {
	if s.lease != nil {
		s.manager.pool.Remove(s.lease)
		s.manager.wantRound()
		s.lease = nil
	}
}

// spreadHints gives each of the rank's links the hints of all the ranks that share it.
func (s *Session) spreadHints() {
	b := s.manager
	hinting := slices.DeleteFunc(slices.Clone(b.sessions), func(other *Session) bool { return other.home != s.home || other.request.Hint.Ports == nil })
	for link := range b.view.LinkIDs() {
		if !s.owns(link) {
			continue
		}
		var hints []wire.Hint
		for _, other := range hinting {
			if other.owns(link) {
				hints = append(hints, other.request.Hint)
			}
		}
		b.engine.SetHints(b.queue.Now(), link, hints)
	}
}

func (b *Manager) wantRound() {
	if b.wanted = true; !b.running {
		b.running = true
		b.queue.After(b.firstRound.Sub(b.queue.Now()), b.round)
	}
}

// round runs again at its interval, or as soon as a failover's notices are out, for as long as there are leases.
func (b *Manager) round() {
	b.wanted = false
	before := map[*qos.Lease]qos.Grant{}
	for _, change := range b.pool.Round(b.queue.Now(), b.engine.Capacities()) {
		before[change.Lease] = change.Before
	}
	for _, s := range b.sessions {
		if was, changed := before[s.lease]; changed || s.lease != nil && !s.answered {
			s.showGrant(was.State)
		}
	}
	if b.running = len(b.pool.Leases) > 0; !b.running {
		return
	}
	moves, due := b.engine.Moves(), b.queue.Now().Add(b.pool.Interval)
	b.queue.After(roundsApart, func() {
		b.queue.When(func() bool { return (b.wanted || b.engine.Moves() != moves) && !b.engine.Behind() }, due, b.round)
	})
}

func (s *Session) showGrant(was qos.State) {
	b, grant := s.manager, s.lease.Grant
	about := fmt.Sprintf("the lease of %s in queue %s", s, s.request.Queue)
	switch {
	case grant.State == was:
	case grant.State == qos.Warned && b.pool.Observe:
		b.announcef(api.EventWarned, "would have warned %s", about)
	case grant.State == qos.Warned:
		b.announcef(api.EventWarned, "warned %s: it is over its share, and is evicted in %v unless that ends", about, grant.Deadline.Sub(b.queue.Now()).Round(time.Millisecond))
	case grant.State == qos.Evicted:
		b.announcef(api.EventEvicted, "evicted %s: it waits for room", about)
	case grant.State == qos.Granted && was != qos.Waiting && !b.pool.Observe:
		b.announcef(api.EventGranted, "%s has room again", about)
	}
	if b.pool.Observe {
		grant = qos.Grant{Amount: s.lease.Want}
	}
	s.answered = true
	s.Channel.Grant(Grant{Serial: s.request.Serial, Lease: &grant})
}

func (b *Manager) describeSharing(status *api.Status) {
	if b.pool.Queues == nil {
		return
	}
	ports := b.engine.Capacities()
	pool := &b.pool
	if !b.running || !pool.Ready() {
		pool = &qos.Pool{Settings: pool.Settings}
		pool.Round(b.queue.Now(), ports) // with no leases, it only measures the ports
	}
	for port := range ports {
		for queue := 0; queue < len(b.pool.Queues) && ports[port].Device != ""; queue++ {
			s := pool.Standing(port, queue)
			status.Queues = append(status.Queues, api.Queue{
				Name: b.pool.Queues[queue].Name, Device: ports[port].Device,
				Guarantee: api.AmountOf(s.Guarantee), Max: api.AmountOf(s.Max), Asked: api.AmountOf(s.Asked), Use: api.AmountOf(s.Used), Grant: api.AmountOf(s.Granted),
			})
		}
	}
	for _, s := range b.sessions {
		if l := s.lease; l != nil {
			status.Leases = append(status.Leases, api.Lease{
				Group: s.Group, Rank: s.Rank, Queue: s.request.Queue, Profile: s.request.Profile,
				State: l.Grant.State.String(), Asked: api.AmountOf(l.Want), Grant: api.AmountOf(l.Grant.Amount), Deadline: l.Grant.Deadline,
				Reason: l.Grant.Cause, Observed: b.pool.Observe,
			})
		}
	}
}
