// Package device is the daemon's end of an HDC channel. Runtimes use package hdc.
//
// It believes nothing that it reads from the memory, and none of its writes can be made to wait for the runtime.
package device

import (
	"context"
	"net/netip"
	"unsafe"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/hdc/shm"
)

// A AttachRequest is what a runtime says when it connects. Group is empty for the configuration's own.
type AttachRequest struct {
	Rank      uint32
	Votes     bool
	Doubts    bool
	Group     string
	Addresses []netip.Addr
}

// A Client is a runtime that has come to attach, by a socket or through a file.
// It is greeted, and then either refused, or given a channel and admitted.
type Client interface {
	AttachRequest() (AttachRequest, *commands.Failure)
	Refuse(why *commands.Failure)
	// NewChannel makes the channel for a group of some size. The guest cannot see it yet.
	NewChannel(ranks int) (*Channel, error)
	// Admit hands that over, and returns once the runtime has gone or ctx has ended.
	Admit(ctx context.Context)
}

// A Channel is one runtime's memory and doorbells. One goroutine may receive while another writes.
type Channel struct {
	memory      *shm.Memory
	mail, table shm.Doorbell
	free        func()

	posted uint64
	inbox  inbox
}

func newChannel(memory *shm.Memory, mail, table shm.Doorbell, free func()) *Channel {
	return &Channel{memory: memory, mail: mail, table: table, free: free, inbox: inbox{marks: make([]uint64, memory.Ranks())}}
}

// HangUp ends Receive, and tells the runtime that the daemon has gone. It may be called at any time.
func (c *Channel) HangUp() {
	c.mail.Close()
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
		written.Needs, written.Ports = written.Needs|uint32(port), append(written.Ports, byte(port))
	}
	c.memory.WritePending(written)
}

// SetRDMAPort writes the RDMA side of the node's port at an index. Publish tells the runtime.
func (c *Channel) SetRDMAPort(index int, address hdc.Address, port hdc.RDMAPort) {
	name, _ := shm.NameOf(port.Device) // the kernel has the same limit
	c.memory.WriteRDMAPort(index, shm.RDMAPort{
		Address: address, Device: name, State: uint32(port.State), Port: uint32(port.Port), GIDIndex: uint32(port.GIDIndex), Errors: port.Errors,
	})
}

// SetProfiles writes the profiles, before the guest is admitted.
func (c *Channel) SetProfiles(profiles []hdc.Profile) {
	var written []shm.Profile
	for _, p := range profiles {
		name, _ := shm.NameOf(p.Name)
		written = append(written, shm.Profile{Name: name, Bandwidth: p.Bandwidth, QueuePairs: p.QueuePairs})
	}
	c.memory.WriteProfiles(written)
}

// SetGrant answers the wish with a serial. Publish tells the runtime.
func (c *Channel) SetGrant(serial uint64, grant hdc.Grant) {
	written := shm.Grant{Serial: serial, State: uint64(grant.State), Bandwidth: grant.Bandwidth, QueuePairs: grant.QueuePairs}
	if copy(written.Cause[:len(written.Cause)-1], grant.Cause); !grant.Deadline.IsZero() {
		written.Deadline = grant.Deadline.UnixNano()
	}
	c.memory.WriteGrant(written)
}

// Publish wakes a runtime that waits on its link table.
func (c *Channel) Publish() {
	shm.Raise(c.memory.TableChanges())
	c.table.Ring()
}

// Post answers the command with a ticket, or none with zero.
func (c *Channel) Post(ticket uint64, reply commands.Reply) {
	c.memory.WriteStatus(c.posted, ticket, reply)
	c.posted++
	c.mail.Ring()
}
