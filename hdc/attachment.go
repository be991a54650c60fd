package hdc

import (
	"context"
	"errors"
	"net"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc/internal/layout"
)

// An attachment is a channel to one run of the daemon. Its memory stays mapped for as long as it can be reached.
type attachment struct {
	memory      *layout.Memory
	stale       atomic.Bool
	conn        *net.UnixConn
	mail, table layout.Bell
	nextStatus  uint64
}

// freshness is called after a read, which it also keeps the memory mapped for.
func (a *attachment) freshness() commands.Result {
	if a.stale.Load() {
		return commands.Stale
	}
	return commands.Success
}

func (a *attachment) close() {
	a.conn.Close()
	a.mail.Close()
	a.table.Close()
}

func attach(ctx context.Context, socket string, hello []byte) (*attachment, *commands.Failure) {
	dialled, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if errors.Is(err, unix.EACCES) {
		return nil, commands.Failf(commands.Denied, "%v", err)
	} else if err != nil {
		return nil, commands.Failf(commands.NoDaemon, "cannot reach the daemon (is nicd running?): %v", err)
	}
	conn := dialled.(*net.UnixConn)
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	fds, failure := greet(conn, hello)
	if failure != nil {
		if conn.Close(); ctx.Err() != nil {
			return nil, commands.Failf(commands.Timeout, "the daemon does not answer")
		}
		return nil, failure
	}
	defer unix.Close(fds[0])
	a := &attachment{conn: conn, mail: layout.NewBell(fds[1]), table: layout.NewBell(fds[2])}
	if err := a.mapMemory(fds[0]); err != nil {
		a.close()
		return nil, commands.Failf(commands.Internal, "%v", err)
	}
	return a, nil
}

// greet returns the memory, the mail bell and the table bell.
func greet(conn *net.UnixConn, hello []byte) (fds []int, _ *commands.Failure) {
	const handedOver = 3
	_, _ = conn.Write(hello) // a daemon that refuses may not read it all, and its answer says why
	var welcome [layout.WelcomeSize]byte
	control := make([]byte, unix.CmsgSpace(4*handedOver))
	size, controlSize, _, _, err := conn.ReadMsgUnix(welcome[:], control)
	if err != nil || size != len(welcome) {
		return nil, commands.Failf(commands.NoDaemon, "the daemon hung up: it is stopping, or this user has too many channels")
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	answer := layout.ParseWelcome(welcome)
	if answer.Result == commands.Success && len(fds) == handedOver {
		return fds, nil
	}
	for _, fd := range fds {
		unix.Close(fd)
	}
	if answer.Result == commands.Success {
		return nil, commands.Failf(commands.Internal, "the channel's descriptors did not arrive: has this process too many open?")
	}
	return nil, &answer
}

func (a *attachment) mapMemory(fd int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	mapped, err := unix.Mmap(fd, 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	// Readers take no lock, so only the collector knows when the last has left.
	runtime.AddCleanup(a, func(mapped []byte) { _ = unix.Munmap(mapped) }, mapped)
	a.memory, err = layout.Open(mapped)
	return err
}
