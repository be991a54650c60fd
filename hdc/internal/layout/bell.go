package layout

import (
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Bell is one end of a doorbell: a socket pair on which any byte means "look at the memory".
// An eventfd would not do. Both sides would share its flags, so a runtime could make the daemon block.
type Bell struct {
	file *os.File
	raw  syscall.RawConn
}

// NewBell takes over a socket that does not block.
func NewBell(fd int) Bell {
	file := os.NewFile(uintptr(fd), "doorbell")
	raw, _ := file.SyscallConn() // fails only for a nil file
	return Bell{file, raw}
}

// These calls cannot block, so they go round the runtime, which would otherwise wake its monitor thread for each.
func transfer(call, fd uintptr, bytes []byte, flags int) (int, syscall.Errno) {
	size, _, errno := unix.RawSyscall6(call, fd, uintptr(unsafe.Pointer(&bytes[0])), uintptr(len(bytes)), uintptr(flags|unix.MSG_DONTWAIT), 0, 0)
	return int(size), errno
}

// Ring never blocks. If it fails, the bell is ringing already, or the other side has gone.
func (b Bell) Ring() {
	_ = b.raw.Control(func(fd uintptr) { _, _ = transfer(unix.SYS_SENDTO, fd, []byte{1}, unix.MSG_NOSIGNAL) })
}

// Wait sleeps until the bell rings. It reports false once either side has closed it.
func (b Bell) Wait() (rung bool) {
	err := b.raw.Read(func(fd uintptr) bool {
		var rings [512]byte
		size, errno := transfer(unix.SYS_RECVFROM, fd, rings[:], 0)
		rung = size > 0
		return errno != unix.EAGAIN
	})
	return rung && err == nil
}

// Close ends any Wait, on both sides.
func (b Bell) Close() { b.file.Close() }
