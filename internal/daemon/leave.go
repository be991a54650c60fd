package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/localsock"
	"github.com/nicd/nicd/internal/steering"
	"github.com/nicd/nicd/internal/text"
)

const (
	// peersWithin bounds each wait for the peers. One that misses the goodbye finds out by itself.
	peersWithin = 2 * time.Second
	// routesWithin is time for both ends' routes to follow a move.
	routesWithin = 100 * time.Millisecond
)

var errLeft = errors.New("left the cluster")

// A departure asks the supervisor to leave. The daemon stops once the caller has had the outcome.
type departure struct {
	force    bool
	outcome  chan error
	answered <-chan struct{}
}

func (d *daemon) Leave(ctx context.Context, caller localsock.Caller, request api.LeaveRequest) (api.Left, error) {
	in, err := d.permitted(ctx, caller, localsock.Rights.CheckAdmin)
	if err != nil {
		return api.Left{}, err
	}
	leaving := departure{request.Force, make(chan error, 1), ctx.Done()}
	select {
	case d.departures <- leaving:
		return api.Left{Node: in.view.Self.Name}, <-leaving.outcome
	case <-ctx.Done():
		return api.Left{}, ctx.Err()
	}
}

// leave returns nil if it refuses, and the daemon goes on.
func (d *daemon) leave(ctx context.Context, in *instance, leaving departure) error {
	reasons, _ := query(ctx, d, func(in *instance) []string { return in.engine.Dependants() })
	if len(reasons) > 0 && !leaving.force && !d.Observe {
		leaving.outcome <- api.Refusef(api.CodeNoPath, "links would lose the backup that they need: %s; mend that first, or use --force", text.List(reasons))
		return nil
	}
	d.notifier.stopping()
	d.await(ctx, in.engine.CallHome)
	d.await(ctx, in.engine.SayGoodbye)
	stopErr := in.stop()
	_, err := steering.Cleanup(d.StateDir, true)
	err = errors.Join(stopErr, err)
	d.announcef(api.EventStopped, "left the cluster")
	leaving.outcome <- err
	select {
	case <-leaving.answered:
	case <-time.After(peersWithin):
	}
	if err != nil {
		return err
	}
	return errLeft
}

// await starts something in the engine, and waits for it to be done and for the routes to follow.
func (d *daemon) await(ctx context.Context, start func(time.Time) (done func() bool)) {
	ctx, cancel := context.WithTimeout(ctx, peersWithin)
	defer cancel()
	done, err := query(ctx, d, func(*instance) func() bool { return start(time.Now()) })
	for over := false; err == nil && !over; time.Sleep(5 * time.Millisecond) {
		over, err = query(ctx, d, func(*instance) bool { return done() })
	}
	time.Sleep(routesWithin)
}
