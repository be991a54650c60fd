package hdc

import (
	"context"
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc/shm"
)

func attachSocket(ctx context.Context, socket string, request []byte) (*attachment, *commands.Failure) {
	dialled, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if errors.Is(err, unix.EACCES) {
		return nil, commands.Failf(commands.Denied, "%v", err)
	} else if err != nil {
		return nil, commands.Failf(commands.NoDaemon, "cannot reach the daemon (is nicd running?): %v", err)
	}
	conn := dialled.(*net.UnixConn)
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()

	fds, failure := requestAttach(conn, request)
	if failure != nil {
		conn.Close()
		if ctx.Err() != nil {
			return nil, commands.Failf(commands.Timeout, "the daemon does not answer")
		}
		return nil, failure
	}
	defer unix.Close(fds[0])
	a := &attachment{conn: conn, mailbox: shm.NewDoorbell(fds[1]), table: shm.NewDoorbell(fds[2])}
	var stat unix.Stat_t
	if err = unix.Fstat(fds[0], &stat); err == nil {
		err = a.mapMemory(fds[0], 0, int(stat.Size))
	}
	if err != nil {
		a.close()
		return nil, commands.Failf(commands.Internal, "%v", err)
	}
	return a, nil
}

// requestAttach returns the descriptors of the memory, the mailbox doorbell and the table doorbell.
func requestAttach(conn *net.UnixConn, request []byte) (fds []int, _ *commands.Failure) {
	const handedOver = 3
	_, _ = conn.Write(request) // a daemon that refuses may not read the whole request, and the reply says why
	var reply [shm.AttachReplySize]byte
	control := make([]byte, unix.CmsgSpace(4*handedOver))
	size, controlSize, _, _, err := conn.ReadMsgUnix(reply[:], control)
	if err != nil || size != len(reply) {
		return nil, commands.Failf(commands.NoDaemon,
			"the daemon hung up: it is stopping, or this user has too many channels")
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:controlSize]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	answer := shm.ParseAttachReply(reply)
	if answer.Result == commands.Success && len(fds) == handedOver {
		return fds, nil
	}
	for _, fd := range fds {
		unix.Close(fd)
	}
	if answer.Result == commands.Success {
		return nil, commands.Failf(commands.Internal,
			"the channel's descriptors did not arrive: has this process too many open?")
	}
	return nil, &answer
}
