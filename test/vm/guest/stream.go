package guest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

// A Report is a line of the stream example's output.
type Report struct {
	Device, Standby                                     string
	Sent, Received, Moves, Breaks, Replayed, Duplicates int
	// GapMS is the longest wait for a message, since the line before.
	GapMS float64
}

// StartStream runs the stream example between the ranks, and waits until the stream has a standby. ackTimeout is the
// exponent of the queue pairs' timeout.
func (p *Pair) StartStream(ctx context.Context, ackTimeout int) error {
	err := p.Each(func(g *Guest) error {
		_, err := g.Run(ctx, "pkill -KILL -x stream || true\nstream %d %d %s %d >/run/stream 2>&1 &",
			g.Number-1, 2-g.Number, p.A.Address(0), ackTimeout)
		return err
	})
	return errors.Join(err, p.AwaitStream(ctx, "rxe0", true))
}

// AddRDMA gives the first two rails the Soft-RoCE devices rxe0 and rxe1, if they lack them.
func (p *Pair) AddRDMA(ctx context.Context) error {
	return p.Run(ctx, "for rail in 0 1; do [ -e /sys/class/infiniband/rxe$rail ] || "+
		"rdma link add rxe$rail type rxe netdev port$rail; done")
}

// Reports returns all that the guest's end of the stream has printed. It fails if the stream has failed.
func (g *Guest) Reports(ctx context.Context) (reports []Report, _ error) {
	output, err := g.Run(ctx, "cat /run/stream")
	for line := range strings.Lines(strings.ReplaceAll(output, ",", "")) {
		var r Report
		const format = "on %s standby %s sent %d received %d moves %d breaks %d replayed %d duplicates %d " +
			"longest gap %f ms"
		_, scanErr := fmt.Sscanf(line, format,
			&r.Device, &r.Standby, &r.Sent, &r.Received, &r.Moves, &r.Breaks, &r.Replayed, &r.Duplicates, &r.GapMS)
		if scanErr == nil {
			reports = append(reports, r)
		} else if line != "done\n" {
			return nil, fmt.Errorf("the stream on %s: %s", g.Name, line)
		}
	}
	return reports, err
}

// AwaitStream waits until both ends send by a device and go on receiving, with a standby if one is wanted.
func (p *Pair) AwaitStream(ctx context.Context, device string, standby bool) error {
	return p.Each(func(g *Guest) error {
		before, err := g.Reports(ctx)
		for last := (Report{}); err == nil; {
			var reports []Report
			if err = lab.Pause(ctx, 400*time.Millisecond); err != nil {
				return fmt.Errorf("the stream on %s does not run by %s: %+v", g.Name, device, last)
			}
			reports, err = g.Reports(ctx)
			if len(reports) < len(before)+2 {
				continue
			}
			earlier := reports[len(reports)-2]
			last = reports[len(reports)-1]
			isRunning := earlier.Device == device && last.Device == device && last.Received > earlier.Received
			if isRunning && (!standby || last.Standby == "ready") {
				return nil
			}
		}
		return err
	})
}

// FinishStream ends the stream, and returns the two ends' last reports.
func (p *Pair) FinishStream(ctx context.Context) (last [2]Report, _ error) {
	_, err := p.A.Run(ctx, "pkill -x stream")
	endErr := p.Each(func(g *Guest) error {
		_, waitErr := g.Run(ctx, "pidwait -x stream || true\n"+
			"tail -n 1 /run/stream | grep -x done || { tail /run/stream; exit 1; }")
		reports, err := g.Reports(ctx)
		if len(reports) > 0 {
			last[g.Number-1] = reports[len(reports)-1]
		}
		return errors.Join(waitErr, err)
	})
	return last, errors.Join(err, endErr)
}
