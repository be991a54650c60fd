package failover

import (
	"cmp"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// maxPublished is how many standbys the primary names. Beyond those, each end uses its own order.
const maxPublished = 3

// rank orders the live paths that the link could move to, and picks the standby. The primary's list comes first, and
// paths that failed lately come late. Lossy paths follow, then paths without RDMA, and held paths last.
func (l *link) rank(now time.Time) {
	l.order = l.order[:0]
	costly := false
	add := func(paths []*path, inHoldDown bool) {
		for _, p := range paths {
			if !p.inOrder && p != l.active && p.is(linkstate.Alive) && (inHoldDown || !p.InHoldDown(now)) {
				l.order = append(l.order, p)
				p.inOrder = true
				costly = costly || p.monitor.lossy || l.losesRDMA(p)
			}
		}
	}
	if !l.home.peer.weArePrimary {
		add(l.published, true)
	}
	add(l.preferred, false)
	add(l.preferred, true)
	for _, p := range l.order {
		p.inOrder = false
	}
	if costly || len(l.ours)+len(l.theirs) > 0 {
		slices.SortStableFunc(l.order, func(a, b *path) int { return cmp.Compare(l.cost(a), l.cost(b)) })
	}
	l.pickStandby()
}

// pickStandby takes the first proven path, but prefers one on another local cable, since the kernel turns to the
// standby when the local device fails.
func (l *link) pickStandby() {
	l.standby = nil
	for _, p := range l.order {
		if l.proven(p) && !p.local.sharesCable(l.active.local) {
			l.standby = p
			return
		}
		if l.standby == nil && l.proven(p) {
			l.standby = p
		}
	}
}

func (l *link) cost(p *path) int {
	cost := 4 * int(l.level(p))
	if l.losesRDMA(p) {
		cost += 2
	}
	if p.monitor.lossy {
		cost++
	}
	return cost
}

// losesRDMA reports whether a link's queue pairs could not follow the link to a path. RDMA at either end of the home
// path is enough, since the other end's RDMA device may be missing for the moment.
func (l *link) losesRDMA(p *path) bool {
	hasRDMA := l.home.local.rdma == wire.RDMAPresent || l.home.remote.rdma == wire.RDMAPresent
	return hasRDMA && p != l.home && (p.local.rdma == wire.RDMAAbsent || p.remote.rdma == wire.RDMAAbsent)
}

// leavesRuntimeNoPath reports whether a runtime has marked the link active and could not use a path.
func (l *link) leavesRuntimeNoPath(p *path) bool { return l.activeUsers > 0 && l.losesRDMA(p) }

// publish tells the peer the link's standbys when they change, so that both ends pick the same one.
func (l *link) publish(now time.Time) {
	if !l.home.peer.weArePrimary {
		return
	}
	standbys := make([]*path, 0, maxPublished) // stays on the stack while nothing changes
	for _, p := range l.order {
		if len(standbys) == maxPublished {
			break
		}
		if !l.proofFailed(p) {
			standbys = append(standbys, p)
		}
	}
	if !slices.Equal(standbys, l.published) {
		l.published = slices.Clone(standbys)
		l.home.peer.scheduleUpdate(now)
	}
}
