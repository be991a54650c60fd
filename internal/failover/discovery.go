package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// SetRouted tells the engine whether the kernel has a route for a path that crosses a router.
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

// isCandidate reports whether a pair of ports is worth probing. The first answer makes the pair a path and a link.
func (p *path) isCandidate() bool {
	return !p.unknownToPeer && (p.confirmed || p.routed || p.local.Subnet.Contains(p.remote.config.Address))
}

// markUnlisted sets aside the pairs of ports that the peer's configuration lacks. Such pairs exist while ports are
// being added or removed one node at a time.
func (e *Engine) markUnlisted(now time.Time, p *peer, state *wire.State) {
	if state.Up == nil { // a triggered update lists no ports
		return
	}
	for _, pair := range p.paths {
		isKnownThere := state.Known == nil || slices.Contains(state.Known, pair.local.config.Address)
		pair.unlisted = !pair.remote.listed || !isKnownThere
		e.reviewOwnership(now, pair)
	}
}

// reviewOwnership resets a pair of ports and its link when unknownToPeer changes, either way.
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

// wantsNewNeighbour reports, after a miss, whether the next hop's MAC address may have changed. A gateway's address is
// taken to be unchanged while the local port has healthy paths.
func (p *path) wantsNewNeighbour() bool {
	const early, every = 2, 8
	_, misses := p.Doubt()
	gatewayWorks := p.local.Routes(p.remote.config.Address) && p.local.healthyPaths > 0
	if gatewayWorks || misses == p.missesSeen {
		return false
	}
	p.missesSeen = misses
	if p.is(linkstate.Unknown) {
		return misses == early
	}
	return p.is(linkstate.Dead) && misses > every && misses%every == every/2
}
