package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// adopt takes over a link in the forwarding that an earlier daemon left. A steered link shows that its peer had said
// hello, so the peer is present from the start.
func (e *Engine) adopt(now time.Time, l *link, left cluster.Forwarding) {
	if left.Active == cluster.NoPath || l.home.unknownToPeer { // the first step withdraws whatever was left
		l.forwarding = left
		return
	}
	l.active = e.paths[left.Active]
	l.active.confirmed = true
	l.home.confirmed = true
	l.home.peer.enter(now, PeerPresent)
	l.peering.state = peeringInherited
	l.peering.proved = true
	if left.Standby != cluster.NoPath && slices.Contains(l.preferred, e.paths[left.Standby]) {
		l.adoptedStandby = e.paths[left.Standby]
		l.adoptedStandby.confirmed = true
		if !l.active.local.up() && l.adoptedStandby.local.up() {
			l.active = l.adoptedStandby // where the kernel has been sending the link
		}
	}
	if l.onBackup() {
		l.home.needsLossTest = true
		l.home.peer.urgent = true
		l.generation = 1 // outranks a peer that has rebooted and knows nothing
	}
}

// reviewAdoptedStandby drops an earlier daemon's standby once that path has been replaced or found unfit.
func (l *link) reviewAdoptedStandby() {
	p := l.adoptedStandby
	if p != nil && (l.standby != nil || l.paused() || p.unknownToPeer || p.is(linkstate.Dead) || l.proofFailed(p)) {
		l.adoptedStandby = nil
	}
}

// standbyInForce returns the standby that the kernel is to have, or nil.
func (l *link) standbyInForce() *path {
	if l.standby == nil && l.adoptedStandby != l.active {
		return l.adoptedStandby
	}
	return l.standby
}

// adoptedTarget returns the adopted standby if its ports are up, or nil. The path need not have answered yet,
// since the kernel does not wait for that either.
func (l *link) adoptedTarget() *path {
	if p := l.adoptedStandby; p != nil && p != l.active && p.usable() && !p.is(linkstate.Dead) {
		return p
	}
	return nil
}
