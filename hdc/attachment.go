package hdc

import (
	"net"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc/shm"
)

// An attachment is a channel to one run of the daemon. Its memory stays mapped for as long as it can be reached.
type attachment struct {
	memory *shm.Memory
	stale  atomic.Bool
	mapped []byte
	// It has a connection or a visit.
	conn        *net.UnixConn
	fileSession *fileSession
	mail, table shm.Doorbell
	nextStatus  uint64
}

// staleResult is called after a read, which it also keeps the memory mapped for.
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
	a.mail.Close()
	a.table.Close()
}

func (a *attachment) mapMemory(fd int, offset int64, size int) (err error) {
	a.mapped, err = unix.Mmap(fd, offset, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	// Readers take no lock, so only the collector knows when the last has left.
	runtime.AddCleanup(a, func(mapped []byte) { _ = unix.Munmap(mapped) }, a.mapped)
	a.memory, err = shm.Open(a.mapped)
	return err
}
