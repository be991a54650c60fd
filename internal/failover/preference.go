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

// A path's delay below leastDelay, and a port's queue below leastQueue packets, count as none.
const (
	leastDelay = 500 * time.Microsecond
	leastQueue = 16
)

// maxHints is how many runtimes' hints count at each end of a link.
const maxHints = 4

// prefer reports whether any input to the choice of backups for a peer's links has changed, and if so chooses again.
func (e *Engine) prefer(p *peer) (changed bool) {
	changed = p.hintsChanged
	p.hintsChanged = false
	if changed {
		p.hinted = slices.ContainsFunc(p.links, func(l *link) bool { return len(l.ourHints)+len(l.theirHints) > 0 })
	}
	for i, path := range p.paths {
		megabits := min(path.local.Megabits, cmp.Or(path.remote.Megabits, path.local.Megabits))
		known := policy.Path{
			Local: &path.local.config, Remote: &path.remote.config, NUMA: [2]int{path.local.NUMA, path.remote.NUMA},
			Speed:     cluster.Mbit * cluster.Speed(megabits),
			Candidate: policy.Candidate{Name: path.local.name(), Metric: int(path.delay.Grade)},
		}
		if e.settings.Ranking.ByQueue {
			known.Metric = int(max(path.local.queue.Grade, path.remote.queue.Grade))
		}
		// Only a choice of the best few depends on which paths are dead.
		known.Dead = (e.settings.Ranking.Best > 0 || p.hinted) && path.is(linkstate.Dead)
		changed = changed || known != p.known[i]
		p.known[i] = known
	}
	if !changed {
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
	isSame := func(a, b wire.Hint) bool { return a.Best == b.Best && slices.Equal(a.Ports, b.Ports) }
	if slices.EqualFunc(*kept, hints, isSame) {
		return false
	}
	*kept = hints
	p.hintsChanged = true
	return true
}

// SetRDMA tells the engine the RDMA side of the local ports.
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

// SetQueues tells the engine how many packets wait at each local port.
func (e *Engine) SetQueues(now time.Time, lengths []int) {
	for i, local := range e.ports {
		if local.queue.Add(int64(lengths[i]), leastQueue) {
			e.schedulePortUpdate(now, local)
		}
	}
}

// schedulePortUpdate tells the peers of a change to a local port. A peer that has not reported its links yet learns of
// the change with its hello.
func (e *Engine) schedulePortUpdate(now time.Time, local *port) {
	for _, path := range local.paths {
		if path.peer.isPresent() && path.link.peerReported {
			path.peer.scheduleUpdate(now)
			e.wake(now, path.peer)
		}
	}
}
