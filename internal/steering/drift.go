package steering

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/rtnl"
)

// subscribeToDrift listens for changes to anything that steering depends on, except its own routes.
func subscribeToDrift(own routeSocket) (*nl.NetlinkSocket, error) {
	sender, err := own.Socket.GetPid()
	if err != nil {
		return nil, err
	}
	socket, err := rtnl.Subscribe(unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE,
		unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV6_RULE, unix.RTNLGRP_TC, unix.RTNLGRP_IPV4_NETCONF)
	if err != nil {
		return nil, err
	}
	const senderOffset = 12 // of nlmsg_pid, which the filter reads as big-endian
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: senderOffset},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: binary.BigEndian.Uint32(nl.Uint32Attr(sender)), Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: 0},
		{Code: unix.BPF_RET | unix.BPF_K, K: 1 << 16},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	filterErr := unix.SetsockoptSockFprog(socket.GetFd(), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &program)
	// With the smallest buffer and a slow reader, the kernel drops a routing daemon's flood for nicd.
	if err := errors.Join(filterErr, socket.SetReceiveBufferSize(1, false)); err != nil {
		socket.Close()
		return nil, fmt.Errorf("filter netlink events: %w", err)
	}
	return socket, nil
}

// watchDrift takes every event, and every overflow, as no more than a hint to look again.
func watchDrift(ctx context.Context, socket *nl.NetlinkSocket, drifted func()) error {
	defer context.AfterFunc(ctx, socket.Close)()
	for {
		_, _, err := socket.Receive()
		if ctx.Err() != nil {
			return nil
		} else if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return fmt.Errorf("watch routes: %w", err)
		}
		drifted()
		time.Sleep(reviewDelay)
	}
}
