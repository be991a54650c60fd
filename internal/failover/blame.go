package failover

import (
	"slices"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/linkstate"
)

func (p *path) sound() bool { return p.watched() && p.is(linkstate.Alive) && !p.meter.lossy }

// tally keeps count of a local port's paths, so that it can tell its peers how it fares at no cost.
func (p *path) tally() {
	if sound := p.sound(); sound && !p.countedSound {
		p.countedSound, p.local.sound = true, p.local.sound+1
	} else if !sound && p.countedSound {
		p.countedSound, p.local.sound = false, p.local.sound-1
	}
}

// blame says where the fault of a path lies, from the other paths of its two ports. It gives "" for a path that is sound.
func (p *path) blame() string {
	switch {
	case p.local.State == linkstate.PortNoCarrier && p.peer.quiet:
		return api.BlamePeer // it cannot say whether its own port has a carrier
	case p.local.State == linkstate.PortNoCarrier && p.remote.State == linkstate.PortNoCarrier:
		return api.BlameFabric
	case !p.local.up():
		return api.BlameOwnPort
	case !p.remote.up():
		return api.BlamePeerPort
	case !p.peer.present || !p.is(linkstate.Dead) && !p.meter.lossy:
		return ""
	case !p.meter.lossy && p.peerIsCutOff():
		return api.BlamePeer
	case p.local.sound == 0 && p.remote.sound > 0:
		return api.BlameOwnPort
	case p.local.sound > 0 && p.remote.sound == 0:
		return api.BlamePeerPort
	default: // both ports reach others, or neither does
		return api.BlameFabric
	}
}

// peerIsCutOff needs this port to reach someone else, unless there is nobody else: one fault is likelier than one on each rail.
func (p *path) peerIsCutOff() bool {
	hasOthers := slices.ContainsFunc(p.local.paths, func(other *path) bool { return other.peer != p.peer && other.wired })
	return !slices.ContainsFunc(p.peer.paths, (*path).sound) && (p.local.sound > 0 || !hasOthers)
}

var blameWords = map[string]string{
	api.BlameOwnPort:  "the fault is at this node's port",
	api.BlamePeerPort: "the fault is at the peer's port",
	api.BlameFabric:   "the fault is in the fabric between",
	api.BlamePeer:     "the peer is dead or cut off",
}
