package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/linkstate"
)

func (p *path) healthy() bool { return p.watched() && p.is(linkstate.Alive) && !p.monitor.lossy }

// updateHealthyCount keeps count of a local port's paths, so that it can tell its peers how it fares at no cost.
func (p *path) updateHealthyCount() {
	if sound := p.healthy(); sound && !p.countedHealthy {
		p.countedHealthy, p.local.healthyPaths = true, p.local.healthyPaths+1
	} else if !sound && p.countedHealthy {
		p.countedHealthy, p.local.healthyPaths = false, p.local.healthyPaths-1
	}
}

// locateFault says where the fault of a path lies, from the other paths of its two ports. It gives "" for a path that is sound.
func (p *path) locateFault() string {
	switch {
	case !p.local.up():
		return p.locateFaultWhileDown()
	case !p.remote.up():
		return api.BlamePeerPort
	case !p.peer.isPresent() || !p.is(linkstate.Dead) && !p.monitor.lossy:
		return ""
	case !p.monitor.lossy && p.peerIsCutOff():
		return api.BlamePeer
	case p.local.healthyPaths == 0 && p.remote.healthyPaths > 0:
		return api.BlameOwnPort
	case p.local.healthyPaths > 0 && p.remote.healthyPaths == 0:
		return api.BlamePeerPort
	default: // both ports reach others, or neither does
		return api.BlameFabric
	}
}

// locateFaultWhileDown is for a path whose local port is down.
func (p *path) locateFaultWhileDown() string {
	switch {
	case p.peer.isUnresponsive() && p.peerIsCutOff():
		return api.BlamePeer
	case p.local.State == linkstate.PortNoCarrier && p.remote.State == linkstate.PortNoCarrier:
		return api.BlameFabric
	default:
		return api.BlameOwnPort
	}
}

// peerIsCutOff needs this port to reach someone else, unless there is nobody else: one fault is likelier than one on
// each rail. For a port that is down, any other port must.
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

// hasLostItsSwitch reports whether a local port's lack of a carrier is shared by several peers that it has links to.
// They must be most of those peers, or have lost theirs at the same time, since bad cables also add up.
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

var blameWords = map[string]string{
	api.BlameOwnPort:  "the fault is at this node's port",
	api.BlamePeerPort: "the fault is at the peer's port",
	api.BlameFabric:   "the fault is in the fabric between",
	api.BlamePeer:     "the peer is dead or cut off, or nicd was removed from it",
}
