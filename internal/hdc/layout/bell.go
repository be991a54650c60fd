package layout

import (
	"context"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/nudge"
)

// A Bell is one end of a doorbell, which means "look at the memory".
type Bell interface {
	// Ring never blocks.
	Ring()
	// Wait sleeps until the other side rings. It reports false once either has closed the bell.
	Wait() bool
	Close()
}

// A socketBell is a socket pair, on which any byte is a ring.
// An eventfd would not do. Both sides would share its flags, so a runtime could make the daemon block.
type socketBell struct {
	file *os.File
	raw  syscall.RawConn
}

// NewBell takes over a socket that does not block.
func NewBell(fd int) Bell {
	file := os.NewFile(uintptr(fd), "doorbell")
	raw, _ := file.SyscallConn() // fails only for a nil file
	return socketBell{file, raw}
}

// These calls cannot block, so they go round the runtime, which would otherwise wake its monitor thread for each.
func transfer(call, fd uintptr, bytes []byte, flags int) (int, syscall.Errno) {
	size, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(&bytes[0])), uintptr(len(bytes)), uintptr(flags|unix.MSG_DONTWAIT), 0, 0)
	return int(size), errno
}

// Ring fails only if the bell is ringing already, or the other side has gone.
func (b socketBell) Ring() {
	_ = b.raw.Control(func(fd uintptr) { _, _ = transfer(unix.SYS_SENDTO, fd, []byte{1}, unix.MSG_NOSIGNAL) })
}

func (b socketBell) Wait() (rung bool) {
	err := b.raw.Read(func(fd uintptr) bool {
		var rings [512]byte
		size, errno := transfer(unix.SYS_RECVFROM, fd, rings[:], 0)
		rung = size > 0
		return errno != unix.EAGAIN
	})
	return rung && err == nil
}

func (b socketBell) Close() { b.file.Close() }

// A PolledBell stands in where no doorbell crosses. Whoever polls the memory calls Heard.
type PolledBell struct {
	heard  nudge.Nudge
	closed context.Context
	close  func()
}

// NewPolledBell returns one that is silent.
func NewPolledBell() *PolledBell {
	closed, cancel := context.WithCancel(context.Background())
	return &PolledBell{nudge.New(), closed, cancel}
}

// Heard ends a Wait.
func (b *PolledBell) Heard() { b.heard.Send() }

// Ring has nothing to do, since the other side polls too.
func (*PolledBell) Ring() {}

// Wait sleeps until Heard or Close.
func (b *PolledBell) Wait() bool {
	select {
	case <-b.heard:
		return true
	case <-b.closed.Done():
		return false
	}
}

// Close ends any Wait.
func (b *PolledBell) Close() { b.close() }
