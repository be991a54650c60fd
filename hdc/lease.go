package hdc

import (
	"net/netip"
	"runtime"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc/shm"
)

// An Amount is of both resources. Bandwidth is in bits a second.
type Amount struct{ Bandwidth, QueuePairs uint64 }

// A Profile is an amount that a lease can ask for by name.
type Profile struct {
	Name string
	Amount
}

// Profiles returns those that the daemon handed over, in order of name. There are none if they are off.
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
	// Warned: it may go on, but is evicted at the deadline unless there is room by then.
	Warned
	// Waiting: there is no room yet. Evicted is the same, after it was made to stop. Either is granted when there is,
	// unless Cause names another obstacle.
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

// Lease asks for a profile's amount in a queue, in place of any earlier lease. It does not block: Changed tells of each Grant.
// A rank that paces promises to slow down to its grant, and is then seldom evicted. The lease outlives a restart of the daemon.
func (c *Channel) Lease(queue, profile string, paces bool) commands.Result {
	queueName, queueFits := shm.NameOf(queue)
	profileName, profileFits := shm.NameOf(profile)
	if queue == "" || !queueFits || !profileFits {
		return commands.Para
	}
	return c.requestLease(func(w *shm.LeaseRequest) {
		w.Serial, w.Queue, w.Profile, w.Flags, w.Rate = w.Serial+1, queueName, profileName, 0, 0
		w.Since = time.Now().UnixNano()
		if paces {
			w.Flags = shm.FlagPaces
		}
	})
}

// Release ends the lease, as Close does too.
func (c *Channel) Release() commands.Result {
	return c.requestLease(func(w *shm.LeaseRequest) { w.Serial, w.Queue = w.Serial+1, shm.Name{} })
}

// SetRate says how many bits a second the rank sends. Zero stands for no more than its grant.
func (c *Channel) SetRate(rate uint64) commands.Result {
	return c.requestLease(func(w *shm.LeaseRequest) { w.Rate = rate })
}

// Hint asks that the rank's links try first the best few of up to eight ports, which may be at either end. No ports take it back.
func (c *Channel) Hint(ports []netip.Addr, best int) commands.Result {
	if len(ports) > shm.MaxHinted || len(ports) > 0 && best < 1 {
		return commands.Para
	}
	return c.requestLease(func(w *shm.LeaseRequest) {
		w.Best, w.Hinted = uint32(min(best, len(ports))), uint32(len(ports))
		for i, port := range ports {
			w.Hint[i] = port.As16()
		}
	})
}

func (c *Channel) requestLease(change func(*shm.LeaseRequest)) commands.Result {
	return c.write(func(a *attachment) {
		change(&c.leaseRequest)
		a.memory.WriteLeaseRequest(c.leaseRequest)
	})
}

// Grant reads the lease's grant. It returns Again until the daemon has answered the latest Lease or Release, also after a restart.
// With Stale it returns the last word of a daemon that has stopped.
func (c *Channel) Grant() (Grant, commands.Result) {
	c.writing.Lock()
	defer c.writing.Unlock()
	a := c.current.Load()
	read, whole := a.memory.ReadGrant()
	if !whole || read.Serial != c.leaseRequest.Serial {
		return Grant{}, commands.Again
	}
	grant := Grant{State: LeaseState(read.State), Amount: Amount{read.Bandwidth, read.QueuePairs}, Cause: shm.Text(read.Cause[:])}
	if read.Deadline != 0 {
		grant.Deadline = time.Unix(0, read.Deadline)
	}
	return grant, a.staleResult()
}
