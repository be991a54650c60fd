package switchover

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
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

// leases is the pool of leases, and the timing of the rounds that share the bandwidth among them.
type leases struct {
	*env
	pool qos.Pool
	// tenants has one entry for each session, oldest first.
	tenants []*tenant
	// running says that a round is scheduled.
	running bool
	// wanted says that the next round should not wait for the pool's interval.
	wanted     bool
	firstRound time.Time
}

// A tenant is one rank, as the leases know it.
type tenant struct {
	// name is the rank's name in events.
	name    string
	group   string
	rank    uint32
	channel Channel
	// links returns the rank's links in the present view.
	links func() *failover.LeaseLinks

	request LeaseRequest
	// lease is nil unless the pool has accepted the request.
	lease    *qos.Lease
	answered bool // the lease has had a grant
}

func (ls *leases) enter(t *tenant) { ls.tenants = append(ls.tenants, t) }

func (ls *leases) leave(t *tenant) {
	ls.tenants = slices.DeleteFunc(ls.tenants, func(other *tenant) bool { return other == t })
	ls.remove(t)
}

// request replaces a tenant's lease if the serial is new, and sets the lease's rate.
func (ls *leases) request(t *tenant, request LeaseRequest) {
	isNew := request.Serial != t.request.Serial
	t.request = request
	if isNew {
		ls.remove(t)
		ls.ask(t)
	}
	if t.lease != nil {
		t.lease.Rate = request.Rate
	}
}

// ask puts a tenant's request to a pool that does not have it. Only a refusal is answered at once. A lease that
// an earlier pool has granted starts as granted, so that it gets a warning before any eviction.
func (ls *leases) ask(t *tenant) {
	isHeld := t.lease != nil && (t.lease.Grant.State == qos.Granted || t.lease.Grant.State == qos.Warned)
	t.lease = nil
	if err := ls.add(t, isHeld); err != nil || t.lease == nil {
		t.channel.Grant(Grant{Serial: t.request.Serial, Refusal: err})
	}
}

func (ls *leases) add(t *tenant, isHeld bool) error {
	if t.request.Queue == "" {
		return nil
	}
	queue, queueErr := ls.pool.Leaf(t.request.Queue)
	amount, profileErr := ls.pool.Profile(t.request.Profile)
	if err := cmp.Or(queueErr, profileErr); err != nil {
		return err
	}
	t.lease = &qos.Lease{
		Owner: t.group, Since: t.request.Since, Queue: queue, Want: amount,
		Paces: t.request.Paces, Links: t.links(), Rate: t.request.Rate,
	}
	t.answered = false
	ls.pool.Add(t.lease, PoolPorts(ls.engine), isHeld)
	ls.wantRound()
	return nil
}

// PoolPorts returns an engine's local ports as a pool of leases needs them.
func PoolPorts(engine *failover.Engine) (ports []qos.Port) {
	for _, c := range engine.Capacities() {
		ports = append(ports, qos.Port{Device: c.Device, Capacity: qos.Amount{int64(c.Speed), c.QueuePairs}})
	}
	return ports
}

func (ls *leases) remove(t *tenant) {
	if t.lease != nil {
		ls.pool.Remove(t.lease)
		ls.wantRound()
		t.lease = nil
	}
}

func (ls *leases) wantRound() {
	ls.wanted = true
	if !ls.running {
		ls.running = true
		ls.queue.After(ls.firstRound.Sub(ls.queue.Now()), ls.round)
	}
}

// round shares the bandwidth among the leases. While there are any, it runs again at the pool's interval, or earlier
// after a change of lease or a failover. An early round waits until the engine has sent its triggered updates.
func (ls *leases) round() {
	ls.wanted = false
	before := map[*qos.Lease]qos.Grant{}
	for _, change := range ls.pool.Round(ls.queue.Now(), PoolPorts(ls.engine)) {
		before[change.Lease] = change.Before
	}
	for _, t := range ls.tenants {
		if was, changed := before[t.lease]; changed || t.lease != nil && !t.answered {
			ls.showGrant(t, was.State)
		}
	}
	ls.running = len(ls.pool.Leases) > 0
	if !ls.running {
		return
	}
	moves, due := ls.engine.Moves(), ls.queue.Now().Add(ls.pool.Interval)
	ls.queue.After(roundsApart, func() {
		isNeeded := func() bool { return (ls.wanted || ls.engine.Moves() != moves) && !ls.engine.Behind() }
		ls.queue.When(isNeeded, due, ls.round)
	})
}

func (ls *leases) showGrant(t *tenant, was qos.State) {
	grant := t.lease.Grant
	about := fmt.Sprintf("the lease of %s in queue %s", t.name, t.request.Queue)
	switch {
	case grant.State == was:
	case grant.State == qos.Warned && ls.pool.Observe:
		ls.announcef(api.EventWarned, "would have warned %s", about)
	case grant.State == qos.Warned:
		left := grant.Deadline.Sub(ls.queue.Now()).Round(time.Millisecond)
		ls.announcef(api.EventWarned,
			"warned %s: it is over its share, and is evicted in %v unless that ends", about, left)
	case grant.State == qos.Evicted:
		ls.announcef(api.EventEvicted, "evicted %s: it waits for room", about)
	case grant.State == qos.Granted && was != qos.Waiting && !ls.pool.Observe:
		ls.announcef(api.EventGranted, "%s has room again", about)
	}
	if ls.pool.Observe {
		grant = qos.Grant{Amount: t.lease.Want}
	}
	t.answered = true
	t.channel.Grant(Grant{Serial: t.request.Serial, Lease: &grant})
}

func (ls *leases) describe(status *api.Status) {
	if ls.pool.Queues == nil {
		return
	}
	ports := PoolPorts(ls.engine)
	pool := &ls.pool
	if !ls.running || !pool.Ready() {
		pool = &qos.Pool{Settings: pool.Settings}
		pool.Round(ls.queue.Now(), ports) // with no leases, it only measures the ports
	}
	for port := range ports {
		for queue := 0; queue < len(ls.pool.Queues) && ports[port].Device != ""; queue++ {
			s := pool.Standing(port, queue)
			status.Queues = append(status.Queues, api.Queue{
				Name: ls.pool.Queues[queue].Name, Device: ports[port].Device,
				Guarantee: api.AmountOf(s.Guarantee), Max: api.AmountOf(s.Max),
				Asked: api.AmountOf(s.Asked), Use: api.AmountOf(s.Used), Grant: api.AmountOf(s.Granted),
			})
		}
	}
	for _, t := range ls.tenants {
		if l := t.lease; l != nil {
			status.Leases = append(status.Leases, api.Lease{
				Group: t.group, Rank: t.rank, Queue: t.request.Queue, Profile: t.request.Profile,
				State: l.Grant.State.String(), Asked: api.AmountOf(l.Want), Grant: api.AmountOf(l.Grant.Amount),
				Deadline: l.Grant.Deadline, Reason: l.Grant.Cause, Observed: ls.pool.Observe,
			})
		}
	}
}
