package bpf

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf/ringbuf"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/outside"
)

// An Alarm reports that a path has sent traffic and received nothing, or that the path's device has no carrier.
type Alarm struct {
	// Path is NoPath if the alarm is about all the frames of Device.
	Path      cluster.PathID
	Device    outside.ID
	NoCarrier bool
}

// Watch calls raised for each alarm, until ctx ends.
func (d *Datapath) Watch(ctx context.Context, raised func(Alarm)) error {
	if err := d.watch(ctx, raised); ctx.Err() == nil {
		return fmt.Errorf("read BPF alarms: %w", err)
	}
	return nil
}

// watch waits in Go's poller. The ringbuf package would wait in a system call of its own, which costs the Go runtime
// a hand-over between threads for each alarm.
func (d *Datapath) watch(ctx context.Context, raised func(Alarm)) error {
	fd, err := unix.FcntlInt(uintptr(d.objects.NicdAlarms.FD()), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return errors.Join(err, unix.Close(fd))
	}
	ring := os.NewFile(uintptr(fd), "alarms")
	defer ring.Close()
	defer context.AfterFunc(ctx, func() { ring.Close() })()
	poller, err := ring.SyscallConn()
	if err != nil {
		return err
	}

	var record ringbuf.Record
	for {
		if err := poller.Read(func(uintptr) bool { return d.alarms.AvailableBytes() > 0 }); err != nil {
			return err
		}
		if err := d.alarms.ReadInto(&record); err != nil {
			return err
		}
		subject := binary.NativeEndian.Uint32(record.RawSample)
		noCarrier := binary.NativeEndian.Uint32(record.RawSample[4:]) != 0
		if subject&alarmOfNIC != 0 {
			raised(Alarm{Path: cluster.NoPath, Device: outside.ID(subject ^ alarmOfNIC), NoCarrier: noCarrier})
		} else if path := d.slots.pathIn(subject); path != cluster.NoPath { // a path may have gone since its alarm
			raised(Alarm{Path: path, NoCarrier: noCarrier})
		}
	}
}
