package shm

import (
	"context"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/support/wake"
)

// A Doorbell is one end of a wake-up signal. A ring tells the other side to read the memory.
type Doorbell interface {
	// Ring never blocks.
	Ring()
	// Wait sleeps until the other side rings. It reports false once either side has closed the doorbell.
	Wait() bool
	Close()
}

// A socketDoorbell is a socket pair, on which any byte is a ring.
// An eventfd would not do. Both sides would share its flags, so a runtime could make the daemon block.
type socketDoorbell struct {
	file *os.File
	raw  syscall.RawConn
}

// NewDoorbell takes ownership of a non-blocking socket.
func NewDoorbell(fd int) Doorbell {
	file := os.NewFile(uintptr(fd), "doorbell")
	raw, _ := file.SyscallConn() // fails only for a nil file
	return socketDoorbell{file, raw}
}

// transfer sends or receives without blocking. It uses a raw system call, because the Go runtime would otherwise
// wake its monitor thread for each call.
func transfer(call, fd uintptr, bytes []byte, flags int) (int, syscall.Errno) {
	flags |= unix.MSG_DONTWAIT
	size, _, errno := unix.RawSyscall6(call, fd,
		uintptr(unsafe.Pointer(&bytes[0])), uintptr(len(bytes)), uintptr(flags), 0, 0)
	return int(size), errno
}

// Ring ignores errors: a send fails only if earlier rings are still unread, or the other side has gone.
func (d socketDoorbell) Ring() {
	_ = d.raw.Control(func(fd uintptr) { _, _ = transfer(unix.SYS_SENDTO, fd, []byte{1}, unix.MSG_NOSIGNAL) })
}

func (d socketDoorbell) Wait() (rung bool) {
	err := d.raw.Read(func(fd uintptr) bool {
		var rings [512]byte
		size, errno := transfer(unix.SYS_RECVFROM, fd, rings[:], 0)
		rung = size > 0
		return errno != unix.EAGAIN
	})
	return rung && err == nil
}

func (d socketDoorbell) Close() { d.file.Close() }

// A PolledDoorbell is the Doorbell of a channel in a file. The goroutine that polls the memory calls Notify.
type PolledDoorbell struct {
	notified wake.Signal
	closed   context.Context
	close    func()
}

// NewPolledDoorbell returns a doorbell that has not rung.
func NewPolledDoorbell() *PolledDoorbell {
	closed, cancel := context.WithCancel(context.Background())
	return &PolledDoorbell{wake.New(), closed, cancel}
}

// Notify ends a Wait.
func (d *PolledDoorbell) Notify() { d.notified.Send() }

// Ring has nothing to do, since the other side polls too.
func (*PolledDoorbell) Ring() {}

// Wait sleeps until Notify or Close.
func (d *PolledDoorbell) Wait() bool {
	select {
	case <-d.notified:
		return true
	case <-d.closed.Done():
		return false
	}
}

// Close ends any Wait.
func (d *PolledDoorbell) Close() { d.close() }
