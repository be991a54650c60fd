package device

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc/shm"
)

const attachWithin = 5 * time.Second

type socketClient struct {
	conn *net.UnixConn
	// theirs are the descriptors to hand over: the memory, the mail bell and the table bell.
	theirs []int
}

// OverSocket returns the guest on a new connection, which the caller closes.
func OverSocket(conn *net.UnixConn) Client { return &socketClient{conn: conn} }

func (g *socketClient) AttachRequest() (AttachRequest, *commands.Failure) {
	_ = g.conn.SetDeadline(time.Now().Add(attachWithin)) // on a closed connection the read fails too
	request, failure := shm.ReadAttachRequest(g.conn)
	_ = g.conn.SetDeadline(time.Time{})
	return AttachRequest(request), failure
}

func (g *socketClient) Refuse(why *commands.Failure) {
	_, _ = g.conn.Write(shm.AttachReply(*why)) // the caller hangs up next, whatever came of it
}

func (g *socketClient) NewChannel(ranks int) (*Channel, error) {
	mapped, err := g.makeMemory(shm.Size(ranks))
	free := func() {
		g.closeTheirs()
		_ = unix.Munmap(mapped) // fails only if nothing was mapped
	}
	var bells []shm.Doorbell
	for err == nil && len(bells) < 2 {
		var ends [2]int
		if ends, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0); err == nil {
			bells, g.theirs = append(bells, shm.NewDoorbell(ends[0])), append(g.theirs, ends[1])
		}
	}
	if err != nil {
		for _, bell := range bells {
			bell.Close()
		}
		free()
		return nil, err
	}
	return newChannel(shm.Format(mapped, ranks), bells[0], bells[1], free), nil
}

// makeMemory seals the size, so that the runtime cannot pull the pages from under the daemon.
func (g *socketClient) makeMemory(size int) ([]byte, error) {
	fd, err := unix.MemfdCreate("nicd-hdc", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	g.theirs = append(g.theirs, fd)
	truncateErr := unix.Ftruncate(fd, int64(size))
	_, sealErr := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	if err := errors.Join(os.NewSyscallError("ftruncate", truncateErr), os.NewSyscallError("fcntl", sealErr)); err != nil {
		return nil, err
	}
	mapped, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return mapped, os.NewSyscallError("mmap", err)
}

func (g *socketClient) Admit(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { _ = g.conn.SetDeadline(time.Now()) })()
	_, _, err := g.conn.WriteMsgUnix(shm.AttachReply(commands.Failure{}), unix.UnixRights(g.theirs...), nil)
	if g.closeTheirs(); err == nil {
		_, _ = g.conn.Read(make([]byte, 1)) // a runtime has no more to say here, so anything ends it
	}
}

func (g *socketClient) closeTheirs() {
	for _, fd := range g.theirs {
		unix.Close(fd)
	}
	g.theirs = nil
}
