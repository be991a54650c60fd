package hdc

import (
	"net/netip"
	"runtime"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc/shm"
)

// An Amount is a quantity of bandwidth, in bits a second, and of queue pairs.
type Amount struct{ Bandwidth, QueuePairs uint64 }

// A Profile is an amount that a lease can ask for by name.
type Profile struct {
	Name string
	Amount
}

// Profiles returns the daemon's profiles, in order of name. There are none if profiles are turned off.
func (c *Channel) Profiles() (profiles []Profile) {
	a := c.current.Load()
	defer runtime.KeepAlive(a)
	for _, p := range a.memory.ReadProfiles() {
		profiles = append(profiles, Profile{p.Name.String(), Amount{p.Bandwidth, p.QueuePairs}})
	}
	return profiles
}

// A LeaseState says whether a rank may send.
type LeaseState uint8

// The states of a lease.
const (
	NoLease LeaseState = iota
	Granted
	// Warned: the rank may go on sending, but is evicted at the deadline unless there is room by then.
	Warned
	// Waiting: there is no room yet. Evicted is the same state, for a rank that was made to stop. Either lease is
	// granted once there is room, unless Cause gives another reason for the wait.
	Waiting
	Evicted
	// Refused: the request was bad. Cause says why.
	Refused
)

// A Grant is what the rank's lease may use now.
type Grant struct {
	State LeaseState
	Amount
	Deadline time.Time
	Cause    string
}

// Lease asks for a profile's amount in a queue, in place of any earlier lease. Lease does not block: Changed fires
// for each new Grant. A rank that paces promises to slow down to its grant, and is then seldom evicted. The lease
// outlives a restart of the daemon.
func (c *Channel) Lease(queue, profile string, paces bool) commands.Result {
	queueName, queueFits := shm.NameOf(queue)
	profileName, profileFits := shm.NameOf(profile)
	if queue == "" || !queueFits || !profileFits {
		return commands.Para
	}
	return c.requestLease(func(r *shm.LeaseRequest) {
		r.Serial++
		r.Queue = queueName
		r.Profile = profileName
		r.Flags = 0
		r.Rate = 0
		r.Since = time.Now().UnixNano()
		if paces {
			r.Flags = shm.FlagPaces
		}
	})
}

// Release ends the lease, as Close does too.
func (c *Channel) Release() commands.Result {
	return c.requestLease(func(r *shm.LeaseRequest) {
		r.Serial++
		r.Queue = shm.Name{}
	})
}

// SetRate reports how many bits a second the rank sends. Zero means no more than the grant.
func (c *Channel) SetRate(rate uint64) commands.Result {
	return c.requestLease(func(r *shm.LeaseRequest) { r.Rate = rate })
}

// Hint names up to eight ports, at either end, and asks that the rank's links try the best few of those first. An
// empty list withdraws the hint.
func (c *Channel) Hint(ports []netip.Addr, best int) commands.Result {
	if len(ports) > shm.MaxHinted || len(ports) > 0 && best < 1 {
		return commands.Para
	}
	return c.requestLease(func(r *shm.LeaseRequest) {
		r.Best = uint32(min(best, len(ports)))
		r.Hinted = uint32(len(ports))
		for i, port := range ports {
			r.Hint[i] = port.As16()
		}
	})
}

func (c *Channel) requestLease(change func(*shm.LeaseRequest)) commands.Result {
	return c.write(func(a *attachment) {
		change(&c.leaseRequest)
		a.memory.WriteLeaseRequest(c.leaseRequest)
	})
}

// Grant reads the lease's grant. It returns Again until the daemon has answered the latest Lease or Release, also
// after a restart. With Stale it returns the last grant that a stopped daemon published.
func (c *Channel) Grant() (Grant, commands.Result) {
	c.writing.Lock()
	defer c.writing.Unlock()
	a := c.current.Load()
	read, whole := a.memory.ReadGrant()
	if !whole || read.Serial != c.leaseRequest.Serial {
		return Grant{}, commands.Again
	}
	amount := Amount{read.Bandwidth, read.QueuePairs}
	grant := Grant{State: LeaseState(read.State), Amount: amount, Cause: shm.Text(read.Cause[:])}
	if read.Deadline != 0 {
		grant.Deadline = time.Unix(0, read.Deadline)
	}
	return grant, a.staleResult()
}
