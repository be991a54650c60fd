package main

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
)

// packetRate gives the millions of packets a second that some threads get through a port's qdisc.
// They send ready-made frames that the switch drops on sight, so that little but the qdisc has work.
func packetRate(threads int) trial {
	return func(ctx context.Context, l *lab.Lab) (float64, error) {
		const period = time.Second
		from, to, err := withNicd(ctx, l)
		before, beforeErr := from.Sent()
		if err := errors.Join(err, beforeErr); err != nil {
			return 0, err
		}
		frame := slices.Concat(
			[]byte{0x01, 0x80, 0xc2, 0, 0, 1, 2, 0, 0, 0, 0, 1, 0x08, 0x00}, // to the address of pause frames
			[]byte{0x45, 46 << 2, 0, 50, 0, 0, 0, 0, 64, 253, 0, 0},
			from.Address.AsSlice(), to.Address.Next().AsSlice(), make([]byte, 30),
		)
		var senders errgroup.Group
		var stop atomic.Bool
		for range threads {
			senders.Go(func() error { return from.Node.Do(func() error { return flood(from.Device, frame, &stop) }) })
		}
		err = lab.Pause(ctx, period)
		stop.Store(true)
		err = errors.Join(err, senders.Wait())
		after, afterErr := from.Sent()
		return float64(after-before) / period.Seconds() / 1e6, errors.Join(err, afterErr)
	}
}

func flood(device string, frame []byte, stop *atomic.Bool) error {
	link, err := netlink.LinkByName(device)
	if err != nil {
		return err
	}
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index}); err != nil {
		return err
	}
	var batch [256]struct {
		header unix.Msghdr
		sent   uint32
	}
	for i := range batch {
		batch[i].header = unix.Msghdr{Iov: &unix.Iovec{Base: &frame[0], Len: uint64(len(frame))}, Iovlen: 1}
	}
	for !stop.Load() {
		_, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(fd), uintptr(unsafe.Pointer(&batch)),
			uintptr(len(batch)), 0, 0, 0)
		if errno != 0 && errno != unix.ENOBUFS && errno != unix.EINTR {
			return errno
		}
	}
	return nil
}
