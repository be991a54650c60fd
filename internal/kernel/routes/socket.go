package routes

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// A socket reads and writes routes, rules, addresses and neighbours.
type socket struct {
	*nl.SocketHandle
	buffer []byte
}

func openSocket() (socket, error) {
	conn, err := rtnl.Subscribe()
	if err != nil {
		return socket{}, err
	}
	// Strict checking makes the kernel filter dumps, so a large routing table costs nicd nothing.
	set := func(option int) error { return unix.SetsockoptInt(conn.GetFd(), unix.SOL_NETLINK, option, 1) }
	if err := errors.Join(
		set(unix.NETLINK_GET_STRICT_CHK),
		set(unix.NETLINK_EXT_ACK),
		set(unix.NETLINK_CAP_ACK),
	); err != nil {
		conn.Close()
		return socket{}, fmt.Errorf("set up netlink: %w", err)
	}
	return socket{&nl.SocketHandle{Socket: conn}, make([]byte, 8<<10)}, nil
}

func (s socket) request(kind, flags int, parts ...nl.NetlinkRequestData) *nl.NetlinkRequest {
	request := nl.NewNetlinkRequest(kind, flags)
	request.Sockets, request.Data = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: s.SocketHandle}, parts
	return request
}

// execute makes a request that has one answer, which is valid until the next. The library's Execute allocates 64 KiB
// for each, and a large cluster makes tens of thousands. The kernel has answered by the time that the write returns.
func (s socket) execute(kind, flags int, parts ...nl.NetlinkRequestData) ([]byte, error) {
	request := s.request(kind, flags, parts...)
	if _, err := unix.Write(s.Socket.GetFd(), request.Serialize()); err != nil {
		return nil, err
	}
	for {
		size, err := unix.Read(s.Socket.GetFd(), s.buffer)
		if err != nil {
			return nil, err
		}
		// Anything else is left over from a dump that was given up.
		if answers, _ := syscall.ParseNetlinkMessage(
			s.buffer[:size],
		); len(answers) == 1 &&
			answers[0].Header.Seq == request.Seq {
			return answers[0].Data, errorIn(answers[0])
		}
	}
}

func errorIn(answer syscall.NetlinkMessage) error {
	errno := unix.Errno(-int32(rtnl.Uint32(answer.Data)))
	if answer.Header.Type != unix.NLMSG_ERROR || errno == 0 {
		return nil
	}
	if attributes, _ := rtnl.Attributes(answer.Data, unix.SizeofNlMsgerr); attributes[unix.NLMSGERR_ATTR_MSG] != nil {
		return fmt.Errorf("%w: %s", errno, unix.ByteSliceToString(attributes[unix.NLMSGERR_ATTR_MSG]))
	}
	return errno
}
