// Package device is the daemon's end of an HDC channel. Runtimes use package hdc.
//
// It believes nothing that it reads from the memory, and none of its writes can be made to wait for the runtime.
package device

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/hdc/internal/layout"
)

// A Hello is what a runtime says when it connects. Group is empty for the configuration's own.
type Hello struct {
	Rank      uint32
	Votes     bool
	Group     string
	Addresses []netip.Addr
}

// ReadHello reads a new connection's hello.
func ReadHello(conn *net.UnixConn) (Hello, *commands.Failure) {
	hello, failure := layout.ReadHello(conn)
	return Hello(hello), failure
}

// Refuse tells a runtime why it gets no channel.
func Refuse(conn *net.UnixConn, why *commands.Failure) {
	_, _ = conn.Write(layout.Welcome(*why)) // the caller hangs up next, whatever came of it
}

// A Channel is one runtime's memory and doorbells. One goroutine may receive while another writes.
type Channel struct {
	mapped      []byte
	memory      *layout.Memory
	mail, table layout.Bell
	// theirs are the descriptors to hand over.
	theirs []int

	posted uint64
	inbox  inbox
}

// New returns a channel for a group of some size, which has not been handed over yet.
func New(ranks int) (*Channel, error) {
	c := &Channel{inbox: inbox{marks: make([]uint64, ranks)}}
	if err := errors.Join(c.makeMemory(ranks), c.makeBell(&c.mail), c.makeBell(&c.table)); err != nil {
		c.Close()
		return nil, err
	}
	c.memory = layout.Format(c.mapped, ranks)
	return c, nil
}

// makeMemory seals the size, so that the runtime cannot pull the pages from under the daemon.
func (c *Channel) makeMemory(ranks int) error {
	fd, err := unix.MemfdCreate("nicd-hdc", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	c.theirs = append(c.theirs, fd)
	if err := unix.Ftruncate(fd, int64(layout.Size(ranks))); err != nil {
		return os.NewSyscallError("ftruncate", err)
	}
	if _, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL); err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	c.mapped, err = unix.Mmap(fd, 0, layout.Size(ranks), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return os.NewSyscallError("mmap", err)
}

func (c *Channel) makeBell(ours *layout.Bell) error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	*ours, c.theirs = layout.NewBell(ends[0]), append(c.theirs, ends[1])
	return nil
}

// HandOver sends the runtime the memory and the doorbells.
func (c *Channel) HandOver(conn *net.UnixConn) error {
	defer c.closeTheirs()
	_, _, err := conn.WriteMsgUnix(layout.Welcome(commands.Failure{}), unix.UnixRights(c.theirs...), nil)
	return err
}

func (c *Channel) closeTheirs() {
	for _, fd := range c.theirs {
		unix.Close(fd)
	}
	c.theirs = nil
}

// HangUp ends Receive, and tells the runtime that the daemon has gone. It may be called at any time.
func (c *Channel) HangUp() {
	c.mail.Close()
	c.table.Close()
}

// Close frees the channel, once nothing uses it.
func (c *Channel) Close() {
	c.HangUp()
	c.closeTheirs()
	_ = unix.Munmap(c.mapped) // fails only if nothing was mapped
}

// SetLink writes the link to a rank. Publish tells the runtime.
func (c *Channel) SetLink(rank uint32, link hdc.Link) {
	c.memory.Link(rank).Write((*[layout.LinkWords]uint64)(unsafe.Pointer(&link))[:])
}

// SetPending writes the pending switch. Publish tells the runtime.
func (c *Channel) SetPending(pending hdc.Pending) {
	written := layout.Pending{Ballot: pending.Ballot, Request: pending.Request}
	for _, port := range pending.Ports {
		written.Needs, written.Ports = written.Needs|uint32(port), append(written.Ports, byte(port))
	}
	c.memory.WritePending(written)
}

// SetProfiles writes the profiles, before HandOver.
func (c *Channel) SetProfiles(profiles []hdc.Profile) {
	var written []layout.Profile
	for _, p := range profiles {
		name, _ := layout.NameOf(p.Name)
		written = append(written, layout.Profile{Name: name, Bandwidth: p.Bandwidth, QueuePairs: p.QueuePairs})
	}
	c.memory.WriteProfiles(written)
}

// SetGrant answers the wish with a serial. Publish tells the runtime.
func (c *Channel) SetGrant(serial uint64, grant hdc.Grant) {
	written := layout.Grant{Serial: serial, State: uint64(grant.State), Bandwidth: grant.Bandwidth, QueuePairs: grant.QueuePairs}
	if copy(written.Cause[:len(written.Cause)-1], grant.Cause); !grant.Deadline.IsZero() {
		written.Deadline = grant.Deadline.UnixNano()
	}
	c.memory.WriteGrant(written)
}

// Publish wakes a runtime that waits on its link table.
func (c *Channel) Publish() {
	c.memory.TableChanges().Add(1)
	c.table.Ring()
}

// Post answers the command with a ticket, or none with zero.
func (c *Channel) Post(ticket uint64, reply commands.Reply) {
	c.memory.WriteStatus(c.posted, ticket, reply)
	c.posted++
	c.mail.Ring()
}
