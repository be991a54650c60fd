package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// SetRouted reports whether the kernel has a route for a path that crosses a router.
func (e *Engine) SetRouted(now time.Time, id cluster.PathID, exists bool) {
	p := e.paths[id]
	p.lacksRoute = !exists
	if p.routed != exists {
		p.routed = exists
		p.peer.scheduleUpdate(now)
		e.retry(now, p)
		e.wake(now, p.peer)
	}
}

// isCandidate reports whether a pair is worth probing. It becomes a path, and a link, with its first answer.
func (p *path) isCandidate() bool {
	return !p.unknownToPeer && (p.confirmed || p.routed || p.local.Subnet.Contains(p.remote.config.Address))
}

// disown sets aside the pairs that the peer does not have, while ports are being added or removed a node at a time.
func (e *Engine) disown(now time.Time, p *peer, state *wire.State) {
	if state.Up == nil { // a notice lists none
		return
	}
	for _, pair := range p.paths {
		isKnownThere := state.Known == nil || slices.Contains(state.Known, pair.local.config.Address)
		pair.unlisted = !pair.remote.listed || !isKnownThere
		e.reviewOwnership(now, pair)
	}
}

// reviewOwnership starts a pair and its link afresh if it has ceased to be the two nodes', or is theirs again.
func (e *Engine) reviewOwnership(now time.Time, pair *path) {
	unknownToPeer := pair.unlisted || pair.local.isReleased() || pair.remote.isReleased()
	if unknownToPeer == pair.unknownToPeer {
		return
	}
	pair.unknownToPeer = unknownToPeer
	pair.Path = linkstate.NewPath(now, e.intervals.probes)
	*pair.link = link{home: pair, active: pair, since: now, persistent: pair.link.persistent}
	pair.peer.scheduleUpdate(now)
}

// wantsNewNeighbour reports, after a miss, whether the next hop's MAC address may have changed. A gateway's has not if
// its port has other paths that work.
func (p *path) wantsNewNeighbour() bool {
	const early, every = 2, 8
	_, misses := p.Doubt()
	if p.local.Routes(p.remote.config.Address) && p.local.healthyPaths > 0 || misses == p.missesSeen {
		return false
	}
	p.missesSeen = misses
	return p.is(linkstate.Unknown) && misses == early || p.is(linkstate.Dead) && misses > every && misses%every == every/2
}
