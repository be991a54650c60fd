package daemon

import (
	"context"
	"time"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// query calls read on the running instance, under the lock. During a reload, query waits for the next instance.
func query[T any](ctx context.Context, d *daemon, read func(*instance) T) (result T, _ error) {
	answer := make(chan T, 1)
	select {
	case d.queries <- func(in *instance) { answer <- read(in) }:
		return <-answer, nil
	case <-ctx.Done():
		return result, ctx.Err()
	}
}

func (d *daemon) running(ctx context.Context) (*instance, error) {
	return query(ctx, d, func(in *instance) *instance { return in })
}

// Status is a snapshot plus what the drivers say. The drivers are asked only here, outside the lock, since a driver
// that is resetting answers late.
func (d *daemon) Status(ctx context.Context) (api.Status, error) {
	status, err := d.snapshot(ctx)
	d.addRDMAUsers(ctx, status.Ports)
	for i, port := range status.Ports {
		if port.Code != linkstate.PortNoCarrier.String() {
			continue
		}
		if why := d.drivers.WhyDown(port.Device); why != "" {
			status.Ports[i].Reason += " (" + why + ")"
		}
	}
	return status, err
}

func (d *daemon) Explain(ctx context.Context, peer string) (api.Explanation, error) {
	known := false
	explanation, err := query(ctx, d, func(in *instance) (explanation api.Explanation) {
		explanation, known = in.engine.Explain(time.Now(), peer)
		return explanation
	})
	if err == nil && !known {
		err = api.Refusef(api.CodeBadRequest, "%.80q is not a peer of this node", peer)
	}
	return explanation, err
}

func (d *daemon) Cluster(ctx context.Context) (api.Cluster, error) {
	in, err := d.running(ctx)
	if err != nil {
		return api.Cluster{}, err
	}
	if err := d.renewSummary(ctx); err != nil {
		return api.Cluster{}, err
	}
	nodes := in.view.NodeNames()
	summaries, err := ask(ctx, d, func(manager *switchover.Manager, done func([]api.NodeSummary, *api.Refusal)) {
		manager.Commit.Briefs(nodes, func(summaries []api.NodeSummary) { done(summaries, nil) })
	})
	return api.ClusterOf(summaries), err
}

func (d *daemon) Overview(ctx context.Context) (api.Overview, error) {
	status, err := d.snapshot(ctx)
	if err != nil {
		return api.Overview{}, err
	}
	overview := status.Overview(time.Now())
	devices, err := rtnl.Devices()
	for _, device := range devices {
		for i := range overview.Rows {
			if row := &overview.Rows[i]; device.HasName(row.Device) {
				row.SentBytes, row.ReceivedBytes = device.SentBytes, device.ReceivedBytes
			}
		}
	}
	return overview, err
}

func (d *daemon) Holds(ctx context.Context) (api.Holds, error) {
	in, err := d.running(ctx)
	if err != nil {
		return api.Holds{}, err
	}
	holds, err := in.holdsOf(ctx, in.view.NodeNames())
	if len(holds.Unreachable) > 0 && in.syncer != nil {
		_ = in.syncer.AddHolds(ctx, &holds) // if this fails, the answer says that there may be more holds
	}
	return holds, err
}

func (in *instance) holdsOf(ctx context.Context, nodes []string) (api.Holds, error) {
	return ask(ctx, in.daemon, func(manager *switchover.Manager, done func(api.Holds, *api.Refusal)) {
		manager.Commit.Holds(nodes, func(holds api.Holds) { done(holds, nil) })
	})
}
