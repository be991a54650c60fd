package switchover

import (
	"reflect"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/qos"
)

// Reconfigure takes a new view and new settings, just after the engine has. Switches go on, and runtimes stay attached
// unless something that their channels were made from has changed. With detachAll, none stays. It may be called at any
// time between runs.
func (b *Manager) Reconfigure(now time.Time, view *cluster.View, settings Settings, detachAll bool) {
	before := b.view
	newPorts := !slices.Equal(before.Self.Addresses(), view.Self.Addresses())
	newSharing := !reflect.DeepEqual(b.settings.Share, settings.Share)
	newProfiles := !reflect.DeepEqual(b.settings.Share.Profiles, settings.Share.Profiles)
	newRanks := b.settings.DefaultGroup.Digest != settings.DefaultGroup.Digest
	outdated := slices.DeleteFunc(slices.Clone(b.sessions), func(s *Session) bool {
		if detachAll || newPorts || newProfiles {
			return false
		}
		return (!newRanks || !s.group.permanent) && s.group.fits(before, view)
	})

	b.queue.SetNow(now)
	b.view = view
	settings.Salt = b.settings.Salt
	b.settings = settings
	b.groups[cluster.DefaultGroup].Group = settings.DefaultGroup
	b.Commit.SetStore(b.decisionStore())
	if newPorts {
		b.rdma = rdma{}
	}
	for _, x := range b.provisional {
		x.moves = translateMoves(x.moves, before, view)
	}
	for _, s := range b.sessions {
		s.takeView(view)
	}
	for _, s := range outdated {
		s.detach()
	}
	if newSharing || newPorts {
		b.pool = qos.Pool{Settings: settings.Share}
	}
	if len(outdated) > 0 {
		b.firstRound = now.Add(gatherLeasesFor)
	}
	for _, s := range b.sessions {
		s.resume()
		if newSharing && s.request.Queue != "" {
			s.askForLease()
		}
	}
	b.Enforce()
}

// fits reports whether a new view has all of a group's ports, and all of this node's links among them.
func (g *group) fits(before, after *cluster.View) bool {
	for _, address := range g.Ports() {
		if _, known := after.Place(address); !known {
			return false
		}
	}
	for link := range before.LinkIDs() {
		local, remote := before.Local(before.Home(link)).Address, before.Remote(before.Home(link)).Address
		if _, found := after.FindLink(local, remote); !found && g.Covers(local, remote) {
			return false
		}
	}
	return true
}

// translateMoves leaves out the legs that the new view lacks a path of.
func translateMoves(moves []failover.PlannedMove, before, after *cluster.View) (translated []failover.PlannedMove) {
	find := func(path cluster.PathID) (cluster.PathID, bool) {
		return after.FindPath(before.Local(path).Address, before.Remote(path).Address)
	}
	for _, leg := range moves {
		home := before.Home(leg.Link)
		var hasLink, hasFrom, hasTo bool
		leg.Link, hasLink = after.FindLink(before.Local(home).Address, before.Remote(home).Address)
		leg.From, hasFrom = find(leg.From)
		leg.To, hasTo = find(leg.To)
		if hasLink && hasFrom && hasTo {
			translated = append(translated, leg)
		}
	}
	return translated
}

func (s *Session) takeView(view *cluster.View) {
	s.run.device.Timeout = s.manager.settings.Timeout
	if s.Channel != nil {
		clear(s.shown)
		s.Channel.View(view)
	}
}

// detach closes a session, and keeps its group's holds for as long as after a restart.
func (s *Session) detach() {
	b, g := s.manager, s.group
	g.restored = !g.permanent
	g.graceUntil = b.queue.Now().Add(reattachWithin)
	b.queue.After(reattachWithin, func() { b.endIfEmpty(g) })
	s.Close()
	if s.Channel != nil {
		s.Channel.Detach()
	}
}

// resume gives a session that stays what depends on the view. The engine reports each link again by itself.
func (s *Session) resume() {
	if s.lease != nil {
		s.lease.Links = s.leaseLinks()
	}
	if s.request.Hint.Ports != nil {
		s.spreadHints()
	}
	s.showPending()
}
