package routes

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// While events keep coming, the interval between reads doubles from the least to the longest.
const (
	leastEventInterval   = 10 * time.Millisecond
	longestEventInterval = 160 * time.Millisecond
)

// routeGroups tell of changes to routes, rules, tc and sysctls.
var routeGroups = []uint{
	unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV6_RULE,
	unix.RTNLGRP_TC, unix.RTNLGRP_IPV4_NETCONF,
}

// subscribe listens for changes, except those made through a socket of nicd's own.
func subscribe(own socket, groups ...uint) (*nl.NetlinkSocket, error) {
	sender, err := own.Socket.GetPid()
	if err != nil {
		return nil, err
	}
	events, err := rtnl.Subscribe(groups...)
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
	filterErr := unix.SetsockoptSockFprog(events.GetFd(), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &program)
	// With the smallest buffer and a slow reader, the kernel drops a routing daemon's flood for nicd.
	if err := errors.Join(filterErr, events.SetReceiveBufferSize(1, false)); err != nil {
		events.Close()
		return nil, fmt.Errorf("filter netlink events: %w", err)
	}
	return events, nil
}

// WatchRoutes calls changed when a Resync is due, until ctx ends. It may run beside the Writer's other methods.
func (w *Writer) WatchRoutes(ctx context.Context, changed func()) error {
	return watch(ctx, w.routeEvents, changed, func() time.Duration { return leastEventInterval })
}

// WatchNeighbours calls changed when SyncNeighbours is due, until ctx ends. SyncNeighbours reads the whole table, so a
// larger table gets a longer interval.
func (w *Writer) WatchNeighbours(ctx context.Context, changed func()) error {
	const forEachEntry = 2 * time.Millisecond
	return watch(ctx, w.neighbourEvents, changed, func() time.Duration {
		return leastEventInterval + time.Duration(w.neighbourCount.Load())*forEachEntry
	})
}

// watch takes every event, and every overflow, as no more than a hint to look again.
func watch(ctx context.Context, events *nl.NetlinkSocket, changed func(), interval func() time.Duration) error {
	defer context.AfterFunc(ctx, events.Close)()
	for rest := leastEventInterval; ; {
		began := time.Now()
		_, _, err := events.Receive()
		if ctx.Err() != nil {
			return nil
		}
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return fmt.Errorf("watch routes and neighbours: %w", err)
		}
		changed()
		rest = min(2*rest, longestEventInterval)
		if time.Since(began) > leastEventInterval {
			rest = leastEventInterval
		}
		select {
		case <-ctx.Done():
		case <-time.After(max(rest, interval())):
		}
	}
}
