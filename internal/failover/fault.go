package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/linkstate"
)

func (p *path) name() PathName { return PathName{p.local.name(), p.peer.name, p.remote.name()} }

func (p *path) faultOf(cause Cause) Fault { return Fault{Cause: cause, Path: p.name()} }
func (p *peer) faultOf(cause Cause) Fault { return Fault{Cause: cause, Port: PortName{Node: p.name}} }

// faultOf returns a fault of a local port.
func (p *port) faultOf(cause Cause) Fault {
	return Fault{Cause: cause, Port: PortName{Device: p.name()}, State: p.State}
}

// fault returns what is wrong with the path, or the zero Fault if nothing is known to be.
func (p *path) fault() Fault {
	switch {
	case !p.local.up():
		return p.local.faultOf(PortDown)
	case !p.remote.up():
		return Fault{Cause: PeerPortDown, Port: PortName{p.peer.name, p.remote.name()}, State: p.remote.State}
	case p.is(linkstate.Dead) && p.local.Routes(p.remote.config.Address) && p.lacksRoute:
		return p.faultOf(NoRoute)
	case p.is(linkstate.Dead):
		return p.faultOf(Silent)
	case p.monitor.lossy:
		return p.lossFault()
	}
	return Fault{}
}

func (l *link) banFault() Fault {
	if l.home.local.detourBan == "" {
		return l.home.faultOf(DetourBannedByPeer)
	}
	f := l.home.local.faultOf(DetourBanned)
	f.Detail = l.home.local.detourBan
	return f
}

// whyAway says why a link is not on its home path.
func (e *Engine) whyAway(now time.Time, l *link) Fault {
	f := l.whyUnusable(l.home)
	wait := l.home.TrustedAt().Sub(now)
	switch {
	case f.Cause != Proving:
	case l.level(l.home) > free:
		f = e.heldFault(l.home, l.ours, l.theirs)
	case l.paused():
		f = Fault{Cause: Paused}
	case !e.settings.AutoFailback:
		f = l.home.local.faultOf(FailbackOff)
	case l.home.is(linkstate.Alive) && wait > 0:
		f = l.home.local.faultOf(HoldDown)
		f.Wait = wait
	}
	return f
}

// whyUnusable says what keeps a link off a path. If nothing is wrong with the path, the cause is Proving.
func (l *link) whyUnusable(p *path) Fault {
	switch f := p.fault(); {
	case f.Cause != NoCause:
		return f
	case l.isBannedFrom(p):
		return l.banFault()
	case l.proofFailed(p):
		return p.faultOf(ProofFailed)
	default:
		return p.faultOf(Proving)
	}
}

// A faultStore is the memory for many lists of faults, so that a snapshot can reuse it.
type faultStore []Fault

// obstacles says what is wrong with each path that the link cannot take, other than except. On a flat fabric, only the
// fewPaths most preferred are listed.
func (l *link) obstacles(except *path, store *faultStore) (obstacles []Fault) {
	first := len(*store)
	for _, p := range l.preferred {
		if len(obstacles) == fewPaths {
			break
		}
		isUnusable := p.is(linkstate.Dead) || l.isBannedFrom(p) || p != l.active && !l.proven(p)
		if p.confirmed && !p.unknownToPeer && p != except && isUnusable {
			*store = append(*store, l.whyUnusable(p))
			obstacles = slices.Clip((*store)[first:])
		}
	}
	return obstacles
}
