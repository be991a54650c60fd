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

// mtu is a path's MTU for the link's packets. Only a peer that knows no labels needs room for IP in IP across routers.
func (l *link) mtu(p *path) int {
	remote := p.remote.config.Address
	if p == l.home || !p.local.Routes(remote) || l.peering.last.Decodes {
		return p.mtu()
	}
	return p.mtu() - cluster.EncapSize(remote)
}

// plannedMoveTo describes a link's move to a path.
func (l *link) plannedMoveTo(to *path) PlannedMove {
	return PlannedMove{Link: l.id, From: l.active.id, To: to.id, MTU: mtuDrop(l.mtu(l.active), l.mtu(to))}
}

// An MTUDrop is a fall in MTU. The zero value means that the MTU does not fall.
type MTUDrop struct{ From, To int }

func mtuDrop(from, to int) MTUDrop {
	if to >= from {
		return MTUDrop{}
	}
	return MTUDrop{From: from, To: to}
}
