package device

import (
	"net/netip"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc/shm"
)

// Looking over this many marks costs as much as taking in one choice.
const marksPerChoice = 128

// A new lease or hint touches all of a rank's links, and costs as much as this many choices.
const costOfALeaseRequest = 100 * 256

// inbox is the host's words as they were last read.
type inbox struct {
	ticket, vote, markChanges uint64
	marks                     []uint64
	leaseRequest              shm.LeaseRequest
}

// Mail is what a runtime has written since the last Receive.
type Mail struct {
	// Ticket is zero if there is no new command. A Damaged one has no Order.
	Ticket  uint64
	Order   commands.Order
	Damaged bool
	// Skipped: a command was replaced before it could be read.
	Skipped bool

	// Ballot is zero if there is no new vote.
	Ballot uint64
	Yes    bool

	Marks []Mark
	// LeaseRequest is nil if it has not changed.
	LeaseRequest *LeaseRequest
	// Cost is the work that it took, counted in choices, so that the caller can pace the runtime.
	Cost int
}

// A LeaseRequest is the lease that a runtime wants, if it names a queue, and its hint.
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

// A Mark is a change in what the runtime says of its link to a rank.
type Mark struct {
	Rank                       uint32
	WasActive, Active, Suspect bool
}

// Receive sleeps until the runtime rings. It reports false once either side has hung up.
func (c *Channel) Receive() (mail Mail, ok bool) {
	if !c.mail.Wait() {
		return Mail{}, false
	}
	if ticket := c.memory.Ticket(); ticket != c.inbox.ticket {
		order, whole := c.memory.ReadCommand(ticket)
		// A command that has been replaced is not damaged. The bell rings again for the new one.
		if whole || ticket == c.memory.Ticket() {
			mail = Mail{Ticket: ticket, Order: order, Damaged: !whole, Cost: len(order.Request)}
		}
		mail.Skipped, c.inbox.ticket = !whole || ticket != c.inbox.ticket+1, ticket
		if !whole {
			mail.Cost = len(c.inbox.marks)
		}
	}
	if vote := c.memory.Vote().Load(); vote != c.inbox.vote {
		c.inbox.vote, mail.Ballot, mail.Yes = vote, vote>>1, vote&1 != 0
	}
	if changes := c.memory.MarkChanges().Load(); changes != c.inbox.markChanges {
		c.inbox.markChanges, mail.Marks = changes, c.readMarks()
		mail.Cost += len(c.inbox.marks)/marksPerChoice + len(mail.Marks)
	}
	// After a write that got in the way, the bell rings again.
	if leaseRequest, whole := c.memory.ReadLeaseRequest(); whole && leaseRequest != c.inbox.leaseRequest {
		if leaseRequest.Hint != c.inbox.leaseRequest.Hint || leaseRequest.Hinted != c.inbox.leaseRequest.Hinted || leaseRequest.Best != c.inbox.leaseRequest.Best || leaseRequest.Serial != c.inbox.leaseRequest.Serial {
			mail.Cost += costOfALeaseRequest
		}
		c.inbox.leaseRequest, mail.LeaseRequest = leaseRequest, leaseRequestOf(leaseRequest)
	}
	return mail, true
}

func leaseRequestOf(read shm.LeaseRequest) *LeaseRequest {
	leaseRequest := &LeaseRequest{
		Serial: read.Serial, Since: time.Unix(0, read.Since), Queue: read.Queue.String(), Profile: read.Profile.String(), Paces: read.Flags&shm.FlagPaces != 0,
		Rate: read.Rate, Best: int(min(read.Best, shm.MaxHinted)),
	}
	for _, port := range read.Hint[:min(read.Hinted, shm.MaxHinted)] {
		leaseRequest.Hint = append(leaseRequest.Hint, netip.AddrFrom16(port).Unmap())
	}
	return leaseRequest
}

func (c *Channel) readMarks() (marks []Mark) {
	for rank, before := range c.inbox.marks {
		if mark := c.memory.Mark(uint32(rank)).Load(); mark != before {
			c.inbox.marks[rank] = mark
			marks = append(marks, Mark{
				Rank: uint32(rank), WasActive: before&shm.MarkActive != 0, Active: mark&shm.MarkActive != 0,
				Suspect: mark/shm.MarkSuspect != before/shm.MarkSuspect,
			})
		}
	}
	return marks
}
