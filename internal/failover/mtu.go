package failover

import (
	"cmp"
	"time"

	"github.com/nicd/nicd/internal/cluster"
)

// SetPathMTU tells the engine the largest packet that a path was found to take, or zero if that is not known. The value
// moves no link, so the call is allowed between Step and Done.
func (e *Engine) SetPathMTU(_ time.Time, path cluster.PathID, mtu int) {
	e.paths[path].measuredMTU = mtu
}

// mtu is the least of the two ports' MTUs and the measured one.
func (p *path) mtu() int {
	return min(p.local.MTU, cmp.Or(p.remote.MTU, p.local.MTU), cmp.Or(p.measuredMTU, p.local.MTU))
}

// encapMTU is a path's MTU for the link's packets that need IP in IP to cross a router on a detour.
func (l *link) encapMTU(p *path) int {
	remote := p.remote.config.Address
	if p == l.home || !p.local.Routes(remote) {
		return p.mtu()
	}
	return p.mtu() - cluster.EncapSize(remote)
}

// mtu is a path's MTU for the packets between the link's own addresses. With an unshared label the addresses are
// translated instead of encapsulated, which costs no bytes.
func (l *link) mtu(p *path) int {
	if peering := l.peering.last; peering.Label != 0 && !peering.SharedLabel {
		return p.mtu()
	}
	return l.encapMTU(p)
}

// plannedMoveTo describes a link's move to a path.
func (l *link) plannedMoveTo(to *path) PlannedMove {
	planned := PlannedMove{Link: l.id, From: l.active.id, To: to.id, MTU: mtuDrop(l.mtu(l.active), l.mtu(to))}
	if l.peering.last.Prefixes {
		planned.PrefixMTU = mtuDrop(l.encapMTU(l.active), l.encapMTU(to))
	}
	return planned
}

// An MTUDrop is a fall in MTU. The zero value means that the MTU does not fall.
type MTUDrop struct{ From, To int }

func mtuDrop(from, to int) MTUDrop {
	if to >= from {
		return MTUDrop{}
	}
	return MTUDrop{From: from, To: to}
}
