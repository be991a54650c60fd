package layout

import (
	"os"
	"syscall"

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

// Ring never blocks. If it fails, the bell is ringing already, or the other side has gone.
func (b Bell) Ring() {
	_ = b.raw.Control(func(fd uintptr) { _ = unix.Send(int(fd), []byte{1}, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) })
}

// Wait sleeps until the bell rings. It reports false once either side has closed it.
func (b Bell) Wait() bool {
	var rings [512]byte
	_, err := b.file.Read(rings[:])
	return err == nil
}

// Close ends any Wait, on both sides.
func (b Bell) Close() { b.file.Close() }
