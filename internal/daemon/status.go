package daemon

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/report"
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

// A statusCopy is what one hold of the lock copies for a status.
type statusCopy struct {
	from *instance
	// node is nil except in the first copy from an instance.
	node       *nodeCopy
	part       failover.Part
	sendErrors []error
	// routesPending covers the links of this part and of all earlier parts.
	routesPending bool
}

// A nodeCopy is the node's state without its peers and links.
type nodeCopy struct {
	engine failover.NodeSnapshot
	// others has the fields of the status that the engine does not know.
	others api.Status
	stuck  map[int]string
}

// snapshot builds a status. The lock is held only to copy, and a large status is copied in many parts, so that no
// failover waits for it.
func (r *statusReader) snapshot(ctx context.Context) (api.Status, error) {
	var status api.Status
	var copied statusCopy
	for !copied.part.IsLast {
		last, peers := copied, len(status.Peers)
		var err error
		copied, err = query(ctx, r.queries, func(in *instance) statusCopy { return copyStatus(in, last, peers) })
		if err != nil {
			return api.Status{}, err
		}
		if copied.node != nil {
			status = r.begin(copied.node)
			status.Peers = slices.Grow(status.Peers, len(copied.from.view.Peers))
			status.Links = slices.Grow(status.Links, len(copied.from.view.Links))
		}
		before := len(status.Links)
		report.AddPart(&status, copied.part)
		addSendErrors(status.Links[before:], copied.sendErrors)
	}
	status.RoutesPending = copied.routesPending
	addOutside(&status)
	status.Protected = status.Protected && status.RoutesError == ""
	uncovered := r.coverage.uncovered(coverageServesFor)
	for i, port := range status.Ports {
		status.Ports[i].Uncovered = uncovered[port.Address]
	}
	return status, nil
}

// addOutside counts the protection toward hosts without nicd in a whole status. With that, a node needs no peer.
func addOutside(status *api.Status) {
	if status.Outside == nil {
		return
	}
	isAlone := len(status.Peers) == 0
	status.Protected = (status.Protected || isAlone) && status.Outside.Unprotected() == ""
	for i := range status.Ports {
		if port := &status.Ports[i]; isAlone && port.Code == api.CodeNoLinks {
			port.Code = api.CodeOK
			port.Reason = ""
		}
	}
}

// copyStatus copies the next part of a status that has some peers already, into the memory of the last part. After a
// reload, the status starts again. The caller holds the lock.
func copyStatus(in *instance, last statusCopy, peers int) statusCopy {
	copied := statusCopy{from: in}
	if in != last.from {
		copied.node = copyNode(in)
		peers = 0
	}
	copied.part = in.loop.engine.SnapshotPeers(time.Now(), peers, last.part)
	copied.sendErrors = in.peers.appendSendErrors(last.sendErrors[:0], copied.part.Links)
	copied.routesPending = len(in.outputs.routes.waiting) > 0 || in.links.reconciler.RoutesPending()
	return copied
}

func copyNode(in *instance) *nodeCopy {
	node := &nodeCopy{engine: in.loop.engine.SnapshotNode(), stuck: in.stuck.stuckDevices()}
	status := &node.others
	status.Ports = make([]api.Port, len(node.engine.Ports))
	in.loop.manager.Describe(status)
	in.loop.takeovers.Describe(time.Now(), status)
	in.queues.addKernelRates(status.Queues)
	for i := range status.Ports {
		status.Ports[i].Probes.Refused = in.peers.sockets.Refused(i)
		status.Ports[i].Repairs = in.plane.datapath.Repairs(i)
		status.Repairs += status.Ports[i].Repairs
	}
	if err := in.links.reconciler.RoutesErr(); err != nil {
		status.RoutesError = text.OneLine(err.Error())
	}
	if in.syncer != nil {
		status.Etcd = new(in.syncer.State())
		status.Etcd.LearnsPeers = in.file.LearnsPeers()
	}
	return node
}

// begin returns a status without peers or links.
func (r *statusReader) begin(node *nodeCopy) api.Status {
	status := node.others
	report.SetNode(&status, node.engine)
	addStuckQueues(status.Ports, node.stuck)
	status.RefusedReload = r.refusedReload.Load()
	if err := r.disk.writer.Err(); err != nil {
		status.DiskError = text.OneLine(err.Error())
	}
	return status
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
