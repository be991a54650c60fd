package daemon

import (
	"context"
	"time"

	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/linkstate"
	"github.com/nicd/nicd/linkstate/ethtool"
)

// A controller serves the control socket. Its methods run on the callers' goroutines, outside the loop's lock.
type controller struct {
	*daemon
	drivers ethtool.LinkDownReason
	// The supervisor takes these requests.
	leaveRequests chan<- leaveRequest
	reloads       chan<- chan<- reloadResult
}

// Status is a snapshot plus what the drivers say. The drivers are asked only here, outside the lock, since a driver
// that is resetting answers late.
func (c *controller) Status(ctx context.Context) (api.Status, error) {
	status, err := c.status.snapshot(ctx)
	c.addRDMAUsers(ctx, status.Ports)
	for i, port := range status.Ports {
		if port.Code != linkstate.PortNoCarrier.String() {
			continue
		}
		if why := c.drivers.WhyDown(port.Device); why != "" {
			status.Ports[i].Reason += " (" + why + ")"
		}
	}
	return status, err
}

func (c *controller) Explain(ctx context.Context, peer string) (api.Explanation, error) {
	known := false
	explanation, err := query(ctx, c.queries, func(in *instance) (explanation failover.Explanation) {
		explanation, known = in.loop.engine.Explain(time.Now(), peer)
		return explanation
	})
	if err == nil && !known {
		err = api.Refusef(api.CodeBadRequest, "%.80q is not a peer of this node", peer)
	}
	return report.Explanation(explanation), err
}

func (c *controller) Cluster(ctx context.Context) (api.Cluster, error) {
	in, err := c.queries.running(ctx)
	if err != nil {
		return api.Cluster{}, err
	}
	if err := c.status.renewSummary(ctx); err != nil {
		return api.Cluster{}, err
	}
	nodes := in.view.NodeNames()
	summaries, err := ask(ctx, c.daemon, func(manager *switchover.Manager, done func([]api.NodeSummary, *api.Refusal)) {
		manager.Commit.Briefs(nodes, func(summaries []api.NodeSummary) { done(summaries, nil) })
	})
	return api.ClusterOf(summaries), err
}

func (c *controller) Overview(ctx context.Context) (api.Overview, error) {
	status, err := c.status.snapshot(ctx)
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

func (c *controller) Holds(ctx context.Context) (api.Holds, error) {
	in, err := c.queries.running(ctx)
	if err != nil {
		return api.Holds{}, err
	}
	holds, err := c.holdsOf(ctx, in.view.NodeNames())
	if len(holds.Unreachable) > 0 && in.syncer != nil {
		_ = in.syncer.AddHolds(ctx, &holds) // if this fails, the answer says that there may be more holds
	}
	return holds, err
}

func (c *controller) holdsOf(ctx context.Context, nodes []string) (api.Holds, error) {
	return ask(ctx, c.daemon, func(manager *switchover.Manager, done func(api.Holds, *api.Refusal)) {
		manager.Commit.Holds(nodes, func(holds api.Holds) { done(holds, nil) })
	})
}

func (c *controller) Profiles(ctx context.Context) ([]api.Profile, error) {
	in, err := c.queries.running(ctx)
	if err != nil {
		return nil, err
	}
	return ListProfiles(in.config.Share)
}

// ListProfiles returns the profiles in some settings. It refuses if profiles are off.
func ListProfiles(settings qos.Settings) (profiles []api.Profile, _ error) {
	if _, err := settings.Profile("default"); err != nil {
		return nil, api.Refusef(api.CodeProfilesOff, "%v", err)
	}
	for _, p := range settings.Profiles {
		profiles = append(profiles, api.Profile{Name: p.Name, Amount: api.AmountOf(p.Amount)})
	}
	return profiles, nil
}
