package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/linkstate"
)

func (p *path) healthy() bool { return p.watched() && p.is(linkstate.Alive) && !p.monitor.lossy }

// updateHealthyCount keeps the local port's count of healthy paths current, so that a state message needs no scan.
func (p *path) updateHealthyCount() {
	isHealthy := p.healthy()
	if isHealthy && !p.countedHealthy {
		p.local.healthyPaths++
	} else if !isHealthy && p.countedHealthy {
		p.local.healthyPaths--
	}
	p.countedHealthy = isHealthy
}

// locateFault says where a path's fault lies, judging by the other paths of its two ports. A path without a fault gives
// NoBlame.
func (p *path) locateFault() Blame {
	switch {
	case !p.local.up():
		return p.locateFaultWhileDown()
	case !p.remote.up():
		return BlamePeerPort
	case !p.peer.can().reflectProbes || !p.is(linkstate.Dead) && !p.monitor.lossy:
		return NoBlame
	case !p.monitor.lossy && p.peerIsCutOff():
		return BlamePeer
	case p.local.healthyPaths == 0 && p.remote.healthyPaths > 0:
		return BlameOwnPort
	case p.local.healthyPaths > 0 && p.remote.healthyPaths == 0:
		return BlamePeerPort
	default: // both ports reach others, or neither does
		return BlameFabric
	}
}

// locateFaultWhileDown is locateFault for a path whose local port is down.
func (p *path) locateFaultWhileDown() Blame {
	switch {
	case p.peer.isUnresponsive() && p.peerIsCutOff():
		return BlamePeer
	case p.local.State == linkstate.PortNoCarrier && p.remote.State == linkstate.PortNoCarrier:
		return BlameFabric
	default:
		return BlameOwnPort
	}
}

// peerIsCutOff reports whether the peer itself is the likely fault. No path to the peer may be healthy, and the local
// port must reach another peer; if the local port is down, any local port will do. A port with no other peers blames
// the peer too, since one fault is likelier than one on each rail.
func (p *path) peerIsCutOff() bool {
	if slices.ContainsFunc(p.peer.paths, (*path).healthy) {
		return false
	}
	if !p.local.up() {
		return slices.ContainsFunc(p.peer.paths, func(other *path) bool { return other.local.healthyPaths > 0 })
	}
	isAnothers := func(other *path) bool { return other.peer != p.peer && other.confirmed }
	return p.local.healthyPaths > 0 || !slices.ContainsFunc(p.local.paths, isAnothers)
}

// hasLostItsSwitch reports whether a local port and several of its links' far ports have no carrier. Bad cables add up
// over time, so the far ports must be those of most peers, or must have failed together with the local port.
func (p *port) hasLostItsSwitch() bool {
	const several, sameTime = 2, 3 * time.Second
	if p.State != linkstate.PortNoCarrier {
		return false
	}
	linked, lost, lostTogether := map[*peer]bool{}, map[*peer]bool{}, map[*peer]bool{}
	for _, path := range p.paths {
		if !path.link.exists() || path.peer.isUnresponsive() {
			continue
		}
		linked[path.peer] = true
		if path.remote.State != linkstate.PortNoCarrier {
			continue
		}
		lost[path.peer] = true
		if !path.remote.since.IsZero() && path.remote.since.Sub(p.since).Abs() < sameTime {
			lostTogether[path.peer] = true
		}
	}
	return len(lost) >= several && (2*len(lost) > len(linked) || len(lostTogether) >= several)
}

// hasCommonFault reports whether a local port is down, and most peers have a port that is down in the same way. Only
// the far ends of the port's links count, unless it has none, as when it has never been up.
func (p *port) hasCommonFault() bool {
	const several = 2
	if p.up() {
		return false
	}
	hasLinks := slices.ContainsFunc(p.paths, func(path *path) bool { return path.link.exists() })
	heard, alike := map[*peer]bool{}, map[*peer]bool{}
	for _, path := range p.paths {
		isHeard := path.peer.state == PeerPresent || path.peer.state == PeerObserving
		if !isHeard || hasLinks && !path.link.exists() {
			continue
		}
		heard[path.peer] = true
		if path.remote.State == p.State {
			alike[path.peer] = true
		}
	}
	return len(alike) >= several && 2*len(alike) > len(heard)
}
