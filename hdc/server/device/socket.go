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

const attachTimeout = 5 * time.Second

type socketClient struct {
	conn *net.UnixConn
	// clientFDs are the descriptors to hand over: the memory, the mailbox doorbell and the table doorbell.
	clientFDs []int
}

// OverSocket returns the client on a new connection. The caller closes the connection.
func OverSocket(conn *net.UnixConn) Client { return &socketClient{conn: conn} }

func (c *socketClient) AttachRequest() (shm.AttachRequest, *commands.Failure) {
	_ = c.conn.SetDeadline(time.Now().Add(attachTimeout)) // on a closed connection the read fails too
	request, failure := shm.ReadAttachRequest(c.conn)
	_ = c.conn.SetDeadline(time.Time{})
	return request, failure
}

func (c *socketClient) Refuse(why *commands.Failure) {
	_, _ = c.conn.Write(shm.AttachReply(*why)) // the caller hangs up next, even after an error
}

func (c *socketClient) NewChannel(ranks int) (*Channel, error) {
	mapped, err := c.makeMemory(shm.Size(ranks))
	free := func() {
		c.closeClientFDs()
		_ = unix.Munmap(mapped) // fails only if nothing was mapped
	}
	var doorbells []shm.Doorbell
	for err == nil && len(doorbells) < 2 {
		var ends [2]int
		ends, err = unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err == nil {
			doorbells = append(doorbells, shm.NewDoorbell(ends[0]))
			c.clientFDs = append(c.clientFDs, ends[1])
		}
	}
	if err != nil {
		for _, doorbell := range doorbells {
			doorbell.Close()
		}
		free()
		return nil, err
	}
	return newChannel(shm.Format(mapped, ranks), doorbells[0], doorbells[1], free), nil
}

// makeMemory creates and maps a memfd. The size is sealed, so that the runtime cannot make the daemon fault by
// truncating the memfd.
func (c *socketClient) makeMemory(size int) ([]byte, error) {
	fd, err := unix.MemfdCreate("nicd-hdc", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	c.clientFDs = append(c.clientFDs, fd)
	truncateErr := unix.Ftruncate(fd, int64(size))
	_, sealErr := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	err = errors.Join(os.NewSyscallError("ftruncate", truncateErr), os.NewSyscallError("fcntl", sealErr))
	if err != nil {
		return nil, err
	}
	mapped, err := unix.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	return mapped, os.NewSyscallError("mmap", err)
}

func (c *socketClient) Admit(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { _ = c.conn.SetDeadline(time.Now()) })()
	_, _, err := c.conn.WriteMsgUnix(shm.AttachReply(commands.Failure{}), unix.UnixRights(c.clientFDs...), nil)
	c.closeClientFDs()
	if err == nil {
		_, _ = c.conn.Read(make([]byte, 1)) // a runtime sends nothing more, so any byte or error ends the attachment
	}
}

func (c *socketClient) closeClientFDs() {
	for _, fd := range c.clientFDs {
		unix.Close(fd)
	}
	c.clientFDs = nil
}
