package shm

import (
	"context"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/support/wake"
)

// A Doorbell is one end of a doorbell, which means "look at the memory".
type Doorbell interface {
	// Ring never blocks.
	Ring()
	// Wait sleeps until the other side rings. It reports false once either has closed the bell.
	Wait() bool
	Close()
}

// A socketDoorbell is a socket pair, on which any byte is a ring.
// An eventfd would not do. Both sides would share its flags, so a runtime could make the daemon block.
type socketDoorbell struct {
	file *os.File
	raw  syscall.RawConn
}

// NewDoorbell takes over a socket that does not block.
func NewDoorbell(fd int) Doorbell {
	file := os.NewFile(uintptr(fd), "doorbell")
	raw, _ := file.SyscallConn() // fails only for a nil file
	return socketDoorbell{file, raw}
}

// These calls cannot block, so they go round the runtime, which would otherwise wake its monitor thread for each.
func transfer(call, fd uintptr, bytes []byte, flags int) (int, syscall.Errno) {
	size, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(&bytes[0])), uintptr(len(bytes)), uintptr(flags|unix.MSG_DONTWAIT), 0, 0)
	return int(size), errno
}

// Ring fails only if the bell is ringing already, or the other side has gone.
func (b socketDoorbell) Ring() {
	_ = b.raw.Control(func(fd uintptr) { _, _ = transfer(unix.SYS_SENDTO, fd, []byte{1}, unix.MSG_NOSIGNAL) })
}

func (b socketDoorbell) Wait() (rung bool) {
	err := b.raw.Read(func(fd uintptr) bool {
		var rings [512]byte
		size, errno := transfer(unix.SYS_RECVFROM, fd, rings[:], 0)
		rung = size > 0
		return errno != unix.EAGAIN
	})
	return rung && err == nil
}

func (b socketDoorbell) Close() { b.file.Close() }

// A PolledDoorbell stands in where no doorbell crosses. Whoever polls the memory calls Heard.
type PolledDoorbell struct {
	heard  wake.Signal
	closed context.Context
	close  func()
}

// NewPolledDoorbell returns one that is silent.
func NewPolledDoorbell() *PolledDoorbell {
	closed, cancel := context.WithCancel(context.Background())
	return &PolledDoorbell{wake.New(), closed, cancel}
}

// Heard ends a Wait.
func (b *PolledDoorbell) Heard() { b.heard.Send() }

// Ring has nothing to do, since the other side polls too.
func (*PolledDoorbell) Ring() {}

// Wait sleeps until Heard or Close.
func (b *PolledDoorbell) Wait() bool {
	select {
	case <-b.heard:
		return true
	case <-b.closed.Done():
		return false
	}
}

// Close ends any Wait.
func (b *PolledDoorbell) Close() { b.close() }
