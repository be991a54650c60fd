package failover

import (
	"cmp"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/policy"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// Below these a path's delay, and a port's queue in packets, count as none.
const (
	leastDelay = 500 * time.Microsecond
	leastQueue = 16
)

// maxHints is how many runtimes' hints count at each end of a link.
const maxHints = 4

// prefer works out afresh which paths a peer's links may take, and in what order, if anything that decides it has changed. It reports that.
func (e *Engine) prefer(p *peer) (changed bool) {
	if changed = p.hintsChanged; changed {
		p.hinted = slices.ContainsFunc(p.links, func(l *link) bool { return len(l.ourHints)+len(l.theirHints) > 0 })
	}
	for i, path := range p.paths {
		known := policy.Path{
			Local: &path.local.config, Remote: &path.remote.config, NUMA: [2]int{path.local.NUMA, path.remote.NUMA},
			Speed:     cluster.Mbit * cluster.Speed(min(path.local.Megabits, cmp.Or(path.remote.Megabits, path.local.Megabits))),
			Candidate: policy.Candidate{Name: path.local.name(), Metric: int(path.delay.Grade)},
		}
		if e.settings.Ranking.ByQueue {
			known.Metric = int(max(path.local.queue.Grade, path.remote.queue.Grade))
		}
		// Only a choice of the best few depends on what lives.
		known.Dead = (e.settings.Ranking.Best > 0 || p.hinted) && path.is(linkstate.Dead)
		p.known[i], changed = known, changed || known != p.known[i]
	}
	if p.hintsChanged = false; !changed {
		return false
	}
	for i, l := range p.links {
		link := policy.Link{Home: i, Point: p.point}
		for _, hints := range [][]wire.Hint{l.ourHints, l.theirHints} {
			for _, hint := range hints {
				link.Hints = append(link.Hints, policy.PortHint(hint))
			}
		}
		l.preferred = append(l.preferred[:0], l.home)
		for _, backup := range policy.Backups(p.known, link, e.settings.Ranking.Best) {
			l.preferred = append(l.preferred, p.paths[backup])
		}
	}
	return true
}

// SetHints replaces this node's runtimes' hints for a link.
func (e *Engine) SetHints(now time.Time, link cluster.LinkID, hints []wire.Hint) {
	if l := e.links[link]; l.home.peer.takeHints(&l.ourHints, hints) {
		l.home.peer.scheduleUpdate(now)
		e.wake(now, l.home.peer)
	}
}

func (p *peer) takeHints(kept *[]wire.Hint, hints []wire.Hint) (changed bool) {
	hints = hints[:min(len(hints), maxHints)]
	if changed = !slices.EqualFunc(*kept, hints, func(a, b wire.Hint) bool { return a.Best == b.Best && slices.Equal(a.Ports, b.Ports) }); changed {
		*kept, p.hintsChanged = hints, true
	}
	return changed
}

// SetRDMA reports the RDMA side of the local ports.
func (e *Engine) SetRDMA(now time.Time, ports []linkstate.RDMA) {
	for i, local := range e.ports {
		rdma := wire.RDMAPresent
		if ports[i].State == linkstate.NoRDMA {
			rdma = wire.RDMAAbsent
		}
		if rdma != local.rdma {
			local.rdma = rdma
			e.schedulePortUpdate(now, local)
		}
	}
}

// SetQueues reports how many packets wait at each local port.
func (e *Engine) SetQueues(now time.Time, lengths []int) {
	for i, local := range e.ports {
		if local.queue.Add(int64(lengths[i]), leastQueue) {
			e.schedulePortUpdate(now, local)
		}
	}
}

// schedulePortUpdate tells the peers of a change to a local port. Those that have yet to speak hear it with their hello.
func (e *Engine) schedulePortUpdate(now time.Time, local *port) {
	for _, path := range local.paths {
		if path.peer.isPresent() && path.link.peerReported {
			path.peer.scheduleUpdate(now)
			e.wake(now, path.peer)
		}
	}
}
