package hdc

import (
	"net/netip"
	"runtime"
	"unsafe"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc/shm"
)

// A Link is one row of the link table: how this rank reaches another.
type Link struct {
	// Generation changes with each move, and is the same at both ends once both have made it.
	Generation uint64
	Port       Port
	State      State
	Cause      Cause
	// InDoubt says that the current path has stopped answering, and that a move may follow. It is set only for a
	// runtime that attached with Doubts.
	InDoubt bool
	_       [4]byte
	// Current is the path to use. Standby is the proven one that a failover would take, or is zero.
	Current, Standby Path
}

// This line compiles only if a Link is exactly as large as the value in a link's latch.
var _ [8 * shm.LinkWords]byte = [unsafe.Sizeof(Link{})]byte{}

// A Path is the addresses of a local and a remote port.
type Path struct{ Local, Remote Address }

// An Address is an IPv6 address, or an IPv4 one in its mapped form, as in a RoCE GID.
type Address [16]byte

// Addr returns the address, or the zero Addr for the zero Address.
func (a Address) Addr() netip.Addr {
	if a == (Address{}) {
		return netip.Addr{}
	}
	return netip.AddrFrom16(a).Unmap()
}

// A Port says which kind of path a link is on, or is to take.
type Port uint8

// The ports.
const (
	// NoPort: there is no link, or a switch does not concern it.
	NoPort Port = iota
	DefaultPort
	BackupPort
)

// A State says whether a transport can use a link. The numbers are HCCL's.
type State uint8

// The states.
const (
	// Init: nicd has not confirmed the link. Cause says why.
	Init State = iota
	Ready
	// Stop: no path works.
	Stop
)

// A Cause says why a link is not ready on its default port.
type Cause uint8

// The causes. Later versions may add more.
const (
	// NoCause: all is well, or the table has no link to that rank.
	NoCause Cause = iota
	// PeerAbsent: the other node's nicd has not been heard yet.
	PeerAbsent
	LocalPortDown
	PeerPortDown
	// PathSilent: both default ports are up, but probes do not cross.
	PathSilent
	// Held: a switch or a drain keeps the link off its default path.
	Held
	// Returning: the default path works again, but the link has not gone back yet.
	Returning
	// HoldYielded: the link is on a held port, because nothing else works.
	HoldYielded
	// PathLossy: the default path loses packets.
	PathLossy
)

// Link reads the link to a rank, with no system call, lock or allocation. It returns Para for a rank outside the
// group. With Stale it returns the last value that a stopped daemon published.
func (c *Channel) Link(rank uint32) (link Link, result commands.Result) {
	result = c.ReadLink(rank, &link)
	return link, result
}

// ReadLink is Link for a send path, where returning a Link would cost more than reading it.
func (c *Channel) ReadLink(rank uint32, link *Link) commands.Result {
	a := c.current.Load()
	if int(rank) >= a.memory.Ranks() {
		return commands.Para
	}
	a.memory.ReadLink(rank, (*[shm.LinkWords]uint64)(unsafe.Pointer(link)))
	return a.staleResult()
}

// A Pending is the switch that is under way. With none, Request is empty.
type Pending struct {
	// Ballot is not zero if this rank's vote is wanted.
	Ballot  uint64
	Request commands.Request
	// Ports gives, for each rank, the port that the link to it takes.
	Ports []Port
	// NeedsDefault and NeedsBackup say whether any link takes that port.
	NeedsDefault, NeedsBackup bool
}

// Pending reads the pending switch. It returns Again if the daemon rewrites the switch too fast for a whole read.
func (c *Channel) Pending() (Pending, commands.Result) {
	const tries = 8
	a := c.current.Load()
	defer runtime.KeepAlive(a)
	for range tries {
		if read, whole := a.memory.ReadPending(); whole {
			p := Pending{
				Ballot: read.Ballot, Request: read.Request, Ports: make([]Port, len(read.Ports)),
				NeedsDefault: read.Needs&uint32(DefaultPort) != 0, NeedsBackup: read.Needs&uint32(BackupPort) != 0,
			}
			for rank, port := range read.Ports {
				p.Ports[rank] = Port(port)
			}
			return p, a.staleResult()
		}
	}
	return Pending{}, commands.Again
}

// Vote answers a Pending's ballot. It does not block.
func (c *Channel) Vote(ballot uint64, yes bool) commands.Result {
	vote := ballot << 1
	if yes {
		vote |= 1
	}
	return c.write(func(a *attachment) { a.memory.Vote().Store(vote) })
}

// SetActive says whether the link to a rank carries traffic that the kernel does not see, such as RDMA.
// nicd probes an active link's path fast. The flag outlives a restart of the daemon.
func (c *Channel) SetActive(rank uint32, active bool) commands.Result {
	return c.changeFlags(rank, func(flags uint64) uint64 {
		if active {
			return flags | shm.LinkActive
		}
		return flags &^ shm.LinkActive
	})
}

// Suspect has nicd test the link to a rank at once, as after a completion that is late.
func (c *Channel) Suspect(rank uint32) commands.Result {
	return c.changeFlags(rank, func(flags uint64) uint64 { return flags + shm.LinkSuspect })
}

func (c *Channel) changeFlags(rank uint32, change func(uint64) uint64) commands.Result {
	known := false
	result := c.write(func(a *attachment) {
		known = int(rank) < a.memory.Ranks()
		if known {
			a.memory.LinkFlags(rank).Store(change(a.memory.LinkFlags(rank).Load()))
			shm.Raise(a.memory.FlagChanges())
		}
	})
	if !known {
		return commands.Para
	}
	return result
}
