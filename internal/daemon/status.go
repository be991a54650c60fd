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

// A statusReader builds the node's status, and the summary that answers "status --cluster".
type statusReader struct {
	queries  queryQueue
	coverage *coverage
	disk     *disk
	// refusedReload is nil unless the last reload failed.
	refusedReload atomic.Pointer[api.Why]
	summary       cachedSummary
}

// A cachedSummary is the node's latest summary. It is cached because any user of any node may ask.
type cachedSummary struct {
	latest atomic.Pointer[api.NodeSummary]

	mu      sync.Mutex // is held while the summary is renewed
	expires time.Time
}

// snapshot builds a status. A large status is built in many short holds of the lock, so that no failover waits for it.
func (r *statusReader) snapshot(ctx context.Context) (api.Status, error) {
	var status api.Status
	var builder *instance
	for isComplete := false; !isComplete; {
		var err error
		isComplete, err = query(ctx, r.queries, func(in *instance) bool {
			if in != builder { // the first part, or the first after a reload
				builder = in
				status = r.begin(in)
			}
			return addPeers(in, &status)
		})
		if err != nil {
			return api.Status{}, err
		}
		status.Peers = slices.Grow(status.Peers, len(builder.view.Peers)-len(status.Peers))
		status.Links = slices.Grow(status.Links, len(builder.view.Links)-len(status.Links))
	}
	uncovered := r.coverage.uncovered(coverageServesFor)
	for i, port := range status.Ports {
		status.Ports[i].Uncovered = uncovered[port.Address]
	}
	return status, nil
}

// begin returns a status without peers or links. The caller holds the lock.
func (r *statusReader) begin(in *instance) api.Status {
	status := in.loop.engine.BeginStatus()
	in.loop.manager.Describe(&status)
	in.queues.addKernelRates(status.Queues)
	in.stuck.addPortCauses(status.Ports)
	for i := range status.Ports {
		status.Ports[i].Probes.Refused = in.peers.sockets.Refused(i)
		status.Ports[i].Repairs = in.plane.datapath.Repairs(i)
		status.Repairs += status.Ports[i].Repairs
	}
	status.RefusedReload = r.refusedReload.Load()
	if err := r.disk.writer.Err(); err != nil {
		status.DiskError = text.OneLine(err.Error())
	}
	if in.syncer != nil {
		status.Etcd = new(in.syncer.State())
		status.Etcd.LearnsPeers = in.file.LearnsPeers()
	}
	return status
}

// addPeers adds the next few peers and their links to a status. The caller holds the lock.
func addPeers(in *instance, status *api.Status) (isComplete bool) {
	before := len(status.Links)
	isComplete = in.loop.engine.AddPeers(time.Now(), status)
	in.peers.addLinkCauses(status.Links[before:])
	return isComplete
}

// renewSummary renews the summary if it has expired. It must succeed before the manager is asked for the summary.
func (r *statusReader) renewSummary(ctx context.Context) error {
	r.summary.mu.Lock()
	defer r.summary.mu.Unlock()
	if time.Now().Before(r.summary.expires) {
		return nil
	}
	status, err := r.snapshot(ctx)
	if err != nil {
		return err
	}
	r.summary.latest.Store(new(status.NodeSummary(time.Now())))
	r.summary.expires = time.Now().Add(status.CacheTTL())
	return nil
}
