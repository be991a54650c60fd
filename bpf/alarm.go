package bpf

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/cilium/ebpf/ringbuf"
)

// An Alarm says that a path has sent traffic and heard nothing, or that its device has no carrier.
type Alarm struct {
	Path      int
	NoCarrier bool
}

// Watch calls raised for each alarm, until ctx ends. It may be called once.
func (d *Datapath) Watch(ctx context.Context, raised func(Alarm)) error {
	defer context.AfterFunc(ctx, func() { d.alarms.Close() })()
	var record ringbuf.Record
	for {
		if err := d.alarms.ReadInto(&record); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("read BPF alarms: %w", err)
		}
		raised(Alarm{
			Path:      int(binary.NativeEndian.Uint32(record.RawSample)),
			NoCarrier: binary.NativeEndian.Uint32(record.RawSample[4:]) != 0,
		})
	}
}
