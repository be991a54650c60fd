package guest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Capture has QEMU record the frames at both ends of a rail, before any fault drops them.
// The function that it returns ends the recording, and returns its bytes.
func (p *Pair) Capture(ctx context.Context, rail int) (stop func(context.Context) ([]byte, error), _ error) {
	id := fmt.Sprint("capture", rail)
	file := func(g *Guest) string { return filepath.Join(p.dir, g.Name+"."+id) }
	stop = func(ctx context.Context) (frames []byte, err error) {
		for _, g := range []*Guest{p.A, p.B} {
			stopErr := g.monitor.call(ctx, "object-del", arguments{"id": id}, nil)
			recorded, readErr := os.ReadFile(file(g))
			frames = append(frames, recorded...)
			err = errors.Join(err, stopErr, readErr)
		}
		return frames, err
	}
	return stop, p.Each(func(g *Guest) error {
		return g.monitor.call(ctx, "object-add", arguments{
			"qom-type": "filter-dump", "id": id, "netdev": fmt.Sprint("cable", rail),
			"position": "head", "file": file(g),
		}, nil)
	})
}
