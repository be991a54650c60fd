package failover

import (
	"net/netip"
	"time"

	"github.com/nicd/nicd/internal/cluster"
)

// A Situation is the most important fact about a link.
type Situation uint8

// The situations. Each comment names the fields of a LinkSnapshot that explain the situation.
const (
	LinkProtected     Situation = iota
	LinkWithoutPeer             // Peer
	LinkUnknownToPeer           // Fault
	LinkWithoutPath             // Unprotected
	LinkOnHeldPort              // Fault, and Obstacles to the other paths
	LinkOnBackup                // Fault, and Obstacles to the other backups if the link is not protected
	LinkLossy                   // Fault
	LinkUnprotected             // Unprotected
)

// A LinkSnapshot is a copy of a link's state.
type LinkSnapshot struct {
	Peer         PeerSnapshot
	Home, Active PathSnapshot
	// Standby is the standby's local device, or "".
	Standby             string
	Generation          uint64
	Since               time.Time
	OnBackup, Protected bool

	Situation Situation
	Fault     Fault
	Obstacles []Fault
	// Unprotected is zero for a link that is protected, or that is not steered.
	Unprotected Unprotected

	// HomeCause and Blame say what is wrong with the home path, and where.
	HomeCause Cause
	Blame     Blame

	ActiveLacksRDMA bool
	// StandbyLacksRDMA and StandbyMTU are the shortcomings of a standby other than the home path.
	StandbyLacksRDMA bool
	StandbyMTU       MTUDrop
}

// A PathSnapshot identifies a path.
type PathSnapshot struct {
	ID            cluster.PathID
	Name          PathName
	Local, Remote netip.Addr
}

func (p *path) snapshot() PathSnapshot {
	return PathSnapshot{ID: p.id, Name: p.name(), Local: p.local.config.Address, Remote: p.remote.config.Address}
}

func (e *Engine) snapshotLink(now time.Time, l *link, store *faultStore) LinkSnapshot {
	s := LinkSnapshot{
		Peer: l.home.peer.snapshot(), Home: l.home.snapshot(), Active: l.active.snapshot(),
		Generation: l.generation, Since: l.since, OnBackup: l.onBackup(), Protected: l.protected(),
		HomeCause: l.home.fault().Cause, Blame: l.home.locateFault(), ActiveLacksRDMA: l.losesRDMA(l.active),
	}
	if l.standby != nil {
		s.Standby = l.standby.local.name()
	}
	if l.standby != nil && l.standby != l.home {
		s.StandbyLacksRDMA = l.losesRDMA(l.standby)
		// Encapsulation alone does not make a backup small, since no setting of a port would mend that.
		if l.standby.mtu() < l.home.mtu() {
			s.StandbyMTU = MTUDrop{From: l.home.mtu(), To: l.mtu(l.standby)}
		}
	}
	if l.exists() && (!s.Protected || l.hasNoPath()) {
		s.Unprotected = l.whyUnprotected(store)
	}
	e.addSituation(now, l, &s, store)
	return s
}

func (e *Engine) addSituation(now time.Time, l *link, s *LinkSnapshot, store *faultStore) {
	switch {
	case !l.home.peer.can().acceptDetours:
		s.Situation = LinkWithoutPeer
	case l.home.unknownToPeer:
		s.Situation = LinkUnknownToPeer
		s.Fault = l.home.fault()
	case l.hasNoPath():
		s.Situation = LinkWithoutPath
	case l.condition == linkYielded:
		s.Situation = LinkOnHeldPort
		s.Fault = e.heldFault(l.active, l.ours, l.theirs)
		s.Obstacles = l.obstacles(l.active, store)
	case s.OnBackup:
		s.Situation = LinkOnBackup
		s.Fault = e.whyAway(now, l)
		if !s.Protected {
			s.Obstacles = l.obstacles(l.home, store)
		}
	case l.active.monitor.lossy:
		s.Situation = LinkLossy
		s.Fault = l.active.fault()
	case !s.Protected:
		s.Situation = LinkUnprotected
	}
}
