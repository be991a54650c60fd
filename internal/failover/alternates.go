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

// wantedAlternates returns the paths for a local repair, in order: the standby; a path that avoids the far port, if the
// standby does not; and the home path, which the link would take without nicd.
func (l *link) wantedAlternates() cluster.Alternates {
	alternates := cluster.NoAlternates
	if !l.exists() || l.paused() {
		return alternates
	}
	paths := make([]*path, 0, len(alternates))
	add := func(p *path) {
		// A peer without labels would mistake packets that reach the same port for a sign of life from the active path.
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

// isLastResort reports whether a path is worse than the active path, or is not known to carry the link.
func (l *link) isLastResort(p *path) bool {
	isWorse := l.level(p) > l.level(l.active) || p.monitor.lossy || l.mtu(p) < l.mtu(l.active) ||
		p.known().IsMuchSlower(l.active.known().Rate())
	isUnproven := !l.proven(p) && p != l.adoptedStandby
	return isWorse || isUnproven
}
