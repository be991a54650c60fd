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
)

// An Alarm reports that a path has sent traffic and received nothing, or that the path's device has no carrier.
type Alarm struct {
	Path      cluster.PathID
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
		// A path may have been removed since its alarm.
		if path := d.slots.pathIn(binary.NativeEndian.Uint32(record.RawSample)); path != cluster.NoPath {
			raised(Alarm{Path: path, NoCarrier: binary.NativeEndian.Uint32(record.RawSample[4:]) != 0})
		}
	}
}
