package daemon

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
)

// snapshot builds a status. A large status is built in many short holds of the lock, so that no failover waits for it.
func (d *daemon) snapshot(ctx context.Context) (api.Status, error) {
	var status api.Status
	var builder *instance
	for isComplete := false; !isComplete; {
		var err error
		isComplete, err = query(ctx, d, func(in *instance) bool {
			if in != builder { // the first part, or the first after a reload
				builder = in
				status = in.beginStatus()
			}
			return in.addPeers(&status)
		})
		if err != nil {
			return api.Status{}, err
		}
		status.Peers = slices.Grow(status.Peers, len(builder.view.Peers)-len(status.Peers))
		status.Links = slices.Grow(status.Links, len(builder.view.Links)-len(status.Links))
	}
	uncovered := d.uncovered(coverageServesFor)
	for i, port := range status.Ports {
		status.Ports[i].Uncovered = uncovered[port.Address]
	}
	return status, nil
}

// beginStatus returns a status without peers or links. The caller holds the lock.
func (in *instance) beginStatus() api.Status {
	status := in.engine.BeginStatus()
	in.manager.Describe(&status)
	in.addKernelRates(status.Queues)
	in.addPortCauses(status.Ports)
	for i := range status.Ports {
		status.Ports[i].Repairs = in.datapath.Repairs(i)
		status.Repairs += status.Ports[i].Repairs
	}
	status.RefusedReload = in.refusedReload.Load()
	if err := in.disk.Err(); err != nil {
		status.DiskError = text.OneLine(err.Error())
	}
	if in.syncer != nil {
		status.Etcd = new(in.syncer.State())
		status.Etcd.LearnsPeers = in.file.LearnsPeers()
	}
	return status
}

// addPeers adds the next few peers and their links to a status. The caller holds the lock.
func (in *instance) addPeers(status *api.Status) (isComplete bool) {
	before := len(status.Links)
	isComplete = in.engine.AddPeers(time.Now(), status)
	in.addLinkCauses(status.Links[before:])
	return isComplete
}

// A cachedSummary is the node's answer to "status --cluster". It is cached because any user of any node may ask.
type cachedSummary struct {
	latest atomic.Pointer[api.NodeSummary]

	mu      sync.Mutex // is held while the answer is renewed
	expires time.Time
}

// renewSummary renews the summary if it has expired. It must succeed before the manager is asked for the summary.
func (d *daemon) renewSummary(ctx context.Context) error {
	d.summary.mu.Lock()
	defer d.summary.mu.Unlock()
	if time.Now().Before(d.summary.expires) {
		return nil
	}
	status, err := d.snapshot(ctx)
	if err != nil {
		return err
	}
	d.summary.latest.Store(new(status.NodeSummary(time.Now())))
	d.summary.expires = time.Now().Add(status.CacheTTL())
	return nil
}
