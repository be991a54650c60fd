package failover

import (
	"slices"

	"github.com/nicd/nicd/internal/cluster"
)

// An AlternatesUpdate gives a link new paths for a local repair.
type AlternatesUpdate struct {
	Link       cluster.LinkID
	Alternates cluster.Alternates
}

// wantedAlternates returns the standby; a path that spares the far port, if the standby does not; and the home, which
// the link would take without nicd.
func (l *link) wantedAlternates() cluster.Alternates {
	alternates := cluster.NoAlternates
	if !l.exists() || l.paused() {
		return alternates
	}
	paths := make([]*path, 0, len(alternates))
	add := func(p *path) {
		// A peer without labels would take what reaches the same port for a sign of life from the active path.
		isAmbiguous := p != nil && p.remote == l.active.remote && l.peering.sent && !l.peering.last.Decodes
		if p != nil && p != l.active && !isAmbiguous && !slices.Contains(paths, p) {
			paths = append(paths, p)
		}
	}
	standby := l.standbyInForce()
	add(standby)
	sparesFarPort := func(p *path) bool { return !p.remote.sharesCable(l.active.remote) }
	if standby != nil && !sparesFarPort(standby) {
		if at := slices.IndexFunc(l.order, func(p *path) bool { return sparesFarPort(p) && l.proven(p) }); at >= 0 {
			add(l.order[at])
		}
	}
	add(l.home)
	for i, p := range paths {
		alternates[i] = cluster.Alternate{Path: p.id, IsLastResort: l.isLastResort(p)}
	}
	return alternates
}

// isLastResort reports whether a path is worse than the one in use, or is not known to carry the link.
func (l *link) isLastResort(p *path) bool {
	return l.level(p) > l.level(l.active) || p.monitor.lossy || l.mtu(p) < l.mtu(l.active) ||
		p.known().IsMuchSlower(l.active.known().Rate()) || !l.proven(p) && p != l.adoptedStandby
}
