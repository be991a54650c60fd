// Package device is the daemon's end of an HDC channel. Runtimes use package hdc.
//
// The package trusts nothing that it reads from the memory, and a runtime cannot make any of its writes wait.
package device

import (
	"context"
	"unsafe"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/hdc/shm"
)

// A Client is a runtime that wants to attach, by a socket or through a file. The caller reads the AttachRequest,
// and then calls either Refuse, or NewChannel and Admit.
type Client interface {
	AttachRequest() (shm.AttachRequest, *commands.Failure)
	Refuse(why *commands.Failure)
	// NewChannel makes the channel for a group of some size. The client cannot see the channel yet.
	NewChannel(ranks int) (*Channel, error)
	// Admit hands the channel to the client, and returns once the client has gone or ctx has ended.
	Admit(ctx context.Context)
}

// A Channel is one runtime's memory and doorbells. One goroutine may receive while another writes.
type Channel struct {
	memory         *shm.Memory
	mailbox, table shm.Doorbell
	free           func()

	posted uint64
	inbox  inbox
}

func newChannel(memory *shm.Memory, mailbox, table shm.Doorbell, free func()) *Channel {
	return &Channel{
		memory: memory, mailbox: mailbox, table: table, free: free,
		inbox: inbox{linkFlags: make([]uint64, memory.Ranks())},
	}
}

// HangUp ends Receive, and tells the runtime that the daemon has gone. It may be called at any time.
func (c *Channel) HangUp() {
	c.mailbox.Close()
	c.table.Close()
}

// Close frees the channel, once nothing uses it.
func (c *Channel) Close() {
	c.HangUp()
	c.free()
}

// SetLink writes the link to a rank. Publish tells the runtime.
func (c *Channel) SetLink(rank uint32, link hdc.Link) {
	c.memory.Link(rank).Write((*[shm.LinkWords]uint64)(unsafe.Pointer(&link))[:])
}

// SetPending writes the pending switch. Publish tells the runtime.
func (c *Channel) SetPending(pending hdc.Pending) {
	written := shm.Pending{Ballot: pending.Ballot, Request: pending.Request}
	for _, port := range pending.Ports {
		written.Needs |= uint32(port)
		written.Ports = append(written.Ports, byte(port))
	}
	c.memory.WritePending(written)
}

// SetRDMAPort writes the RDMA side of the node's port at an index. Publish tells the runtime.
func (c *Channel) SetRDMAPort(index int, address hdc.Address, port hdc.RDMAPort) {
	name, _ := shm.NameOf(port.Device) // the kernel has the same limit
	c.memory.WriteRDMAPort(index, shm.RDMAPort{
		Address: address, Device: name, Errors: port.Errors,
		State: uint32(port.State), Port: uint32(port.Port), GIDIndex: uint32(port.GIDIndex),
	})
}

// SetProfiles writes the profiles. It must be called before the client is admitted.
func (c *Channel) SetProfiles(profiles []hdc.Profile) {
	var written []shm.Profile
	for _, p := range profiles {
		name, _ := shm.NameOf(p.Name)
		written = append(written, shm.Profile{Name: name, Bandwidth: p.Bandwidth, QueuePairs: p.QueuePairs})
	}
	c.memory.WriteProfiles(written)
}

// SetGrant answers the lease request with a serial. Publish tells the runtime.
func (c *Channel) SetGrant(serial uint64, grant hdc.Grant) {
	written := shm.Grant{
		Serial: serial, State: uint64(grant.State), Bandwidth: grant.Bandwidth, QueuePairs: grant.QueuePairs,
	}
	copy(written.Cause[:len(written.Cause)-1], grant.Cause)
	if !grant.Deadline.IsZero() {
		written.Deadline = grant.Deadline.UnixNano()
	}
	c.memory.WriteGrant(written)
}

// Publish wakes a runtime that waits on its link table.
func (c *Channel) Publish() {
	shm.Raise(c.memory.TableChanges())
	c.table.Ring()
}

// Post writes the status that answers the command with a ticket. A ticket of zero answers no command.
func (c *Channel) Post(ticket uint64, reply commands.Reply) {
	c.memory.WriteStatus(c.posted, ticket, reply)
	c.posted++
	c.mailbox.Ring()
}
