package device

import (
	"net/netip"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc/shm"
)

// linksPerChoice is how many links' flags can be scanned for the cost of reading one choice.
const linksPerChoice = 128

// leaseRequestCost is the cost of a new lease or hint, in choices. Either one touches all of a rank's links.
const leaseRequestCost = 100 * 256

// inbox is the host's words as they were last read.
type inbox struct {
	ticket, vote, flagChanges uint64
	linkFlags                 []uint64
	leaseRequest              shm.LeaseRequest
}

// Input is what a runtime has written since the last Receive.
type Input struct {
	// Ticket is zero if there is no new command. A Damaged command has no Order.
	Ticket  uint64
	Order   commands.Order
	Damaged bool
	// Skipped is set if a command was replaced before it could be read.
	Skipped bool

	// Ballot is zero if there is no new vote.
	Ballot uint64
	Yes    bool

	FlagChanges []FlagChange
	// LeaseRequest is nil if it has not changed.
	LeaseRequest *LeaseRequest
	// Cost is the work of reading the input, counted in choices, so that the caller can rate-limit the runtime.
	Cost int
}

// A LeaseRequest is a runtime's lease and hint. Queue is empty if the runtime wants no lease.
type LeaseRequest struct {
	// Serial tells one lease from the next.
	Serial         uint64
	Since          time.Time
	Queue, Profile string
	Paces          bool
	Rate           uint64
	Hint           []netip.Addr
	Best           int
}

// A FlagChange is a change in the runtime's flags for its link to a rank.
type FlagChange struct {
	Rank                       uint32
	WasActive, Active, Suspect bool
}

// Receive sleeps until the runtime rings. It reports false once either side has hung up.
func (c *Channel) Receive() (input Input, ok bool) {
	if !c.mailbox.Wait() {
		return Input{}, false
	}
	c.readCommand(&input)
	if vote := c.memory.Vote().Load(); vote != c.inbox.vote {
		c.inbox.vote = vote
		input.Ballot = vote >> 1
		input.Yes = vote&1 != 0
	}
	if changes := c.memory.FlagChanges().Load(); changes != c.inbox.flagChanges {
		c.inbox.flagChanges = changes
		input.FlagChanges = c.readFlagChanges()
		input.Cost += len(c.inbox.linkFlags)/linksPerChoice + len(input.FlagChanges)
	}
	c.readLeaseRequest(&input)
	return input, true
}

func (c *Channel) readCommand(input *Input) {
	ticket := c.memory.Ticket()
	if ticket == c.inbox.ticket {
		return
	}
	order, whole := c.memory.ReadCommand(ticket)
	// A command that has been replaced is not damaged. The doorbell rings again for the new command.
	if whole || ticket == c.memory.Ticket() {
		*input = Input{Ticket: ticket, Order: order, Damaged: !whole, Cost: len(order.Request)}
	}
	input.Skipped = !whole || ticket != c.inbox.ticket+1
	c.inbox.ticket = ticket
	if !whole {
		input.Cost = len(c.inbox.linkFlags)
	}
}

func (c *Channel) readLeaseRequest(input *Input) {
	last := &c.inbox.leaseRequest
	request, whole := c.memory.ReadLeaseRequest()
	// If a write got in the way of the read, the doorbell rings again.
	if !whole || request == *last {
		return
	}
	newHint := request.Hint != last.Hint || request.Hinted != last.Hinted || request.Best != last.Best
	if newHint || request.Serial != last.Serial {
		input.Cost += leaseRequestCost
	}
	*last = request
	input.LeaseRequest = leaseRequestOf(request)
}

func leaseRequestOf(read shm.LeaseRequest) *LeaseRequest {
	leaseRequest := &LeaseRequest{
		Serial: read.Serial, Since: time.Unix(0, read.Since), Queue: read.Queue.String(),
		Profile: read.Profile.String(), Paces: read.Flags&shm.FlagPaces != 0,
		Rate: read.Rate, Best: int(min(read.Best, shm.MaxHinted)),
	}
	for _, port := range read.Hint[:min(read.Hinted, shm.MaxHinted)] {
		leaseRequest.Hint = append(leaseRequest.Hint, netip.AddrFrom16(port).Unmap())
	}
	return leaseRequest
}

func (c *Channel) readFlagChanges() (changes []FlagChange) {
	for rank, before := range c.inbox.linkFlags {
		if flags := c.memory.LinkFlags(uint32(rank)).Load(); flags != before {
			c.inbox.linkFlags[rank] = flags
			changes = append(changes, FlagChange{
				Rank: uint32(rank), WasActive: before&shm.LinkActive != 0, Active: flags&shm.LinkActive != 0,
				Suspect: flags/shm.LinkSuspect != before/shm.LinkSuspect,
			})
		}
	}
	return changes
}
