package hdc

import (
	"net"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc/shm"
)

// An attachment is a channel to one run of the daemon. The memory stays mapped while the attachment is reachable.
type attachment struct {
	memory *shm.Memory
	stale  atomic.Bool
	mapped []byte
	// Exactly one of conn and fileSession is set.
	conn           *net.UnixConn
	fileSession    *fileSession
	mailbox, table shm.Doorbell
	nextStatus     uint64
}

// staleResult returns Stale if the daemon has gone. Call it after a read: the call also keeps the attachment
// reachable, and so the memory mapped, during the read.
func (a *attachment) staleResult() commands.Result {
	if a.stale.Load() {
		return commands.Stale
	}
	return commands.Success
}

func (a *attachment) close() {
	if a.conn != nil {
		a.conn.Close()
	}
	a.mailbox.Close()
	a.table.Close()
}

func (a *attachment) mapMemory(fd int, offset int64, size int) (err error) {
	a.mapped, err = unix.Mmap(fd, offset, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	// Readers take no lock, so only the garbage collector knows when the last reader has finished.
	runtime.AddCleanup(a, func(mapped []byte) { _ = unix.Munmap(mapped) }, a.mapped)
	a.memory, err = shm.Open(a.mapped)
	return err
}
