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
func (m *Manager) Reconfigure(now time.Time, view *cluster.View, settings Settings, detachAll bool) {
	before := m.view
	newPorts := !slices.Equal(before.Self.Addresses(), view.Self.Addresses())
	newSharing := !reflect.DeepEqual(m.settings.Share, settings.Share)
	newProfiles := !reflect.DeepEqual(m.settings.Share.Profiles, settings.Share.Profiles)
	newRanks := m.settings.DefaultGroup.Digest != settings.DefaultGroup.Digest
	isAllOutdated := detachAll || newPorts
	outdated := slices.DeleteFunc(slices.Clone(m.sessions), func(s *Session) bool {
		if isAllOutdated || newProfiles {
			return false
		}
		return (!newRanks || !s.group.permanent) && s.group.fits(before, view)
	})

	m.queue.SetNow(now)
	m.view = view
	settings.Salt = m.settings.Salt
	m.settings = settings
	m.groups.byName[cluster.DefaultGroup].Group = settings.DefaultGroup
	m.Commit.SetStore(m.decisionStore())
	if newPorts {
		m.rdma.forget()
	}
	for _, r := range m.holds.provisional {
		r.moves = translateMoves(r.moves, before, view)
	}
	for _, s := range m.sessions {
		s.takeView(view)
	}
	for _, s := range outdated {
		s.detach()
	}
	m.programs.takeView(isAllOutdated)
	if newSharing || newPorts {
		m.leases.pool = qos.Pool{Settings: settings.Share}
	}
	if len(outdated) > 0 {
		m.leases.firstRound = now.Add(gatherLeasesFor)
	}
	for _, s := range m.sessions {
		s.resume()
		if newSharing && s.tenant.request.Queue != "" {
			m.leases.ask(s.tenant)
		}
	}
	m.Enforce()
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

// translateMoves renumbers moves for a new view. It omits a move whose link or paths the new view lacks.
func translateMoves(moves []failover.PlannedMove, before, after *cluster.View) (translated []failover.PlannedMove) {
	find := func(path cluster.PathID) (cluster.PathID, bool) {
		return after.FindPath(before.Local(path).Address, before.Remote(path).Address)
	}
	for _, move := range moves {
		home := before.Home(move.Link)
		var hasLink, hasFrom, hasTo bool
		move.Link, hasLink = after.FindLink(before.Local(home).Address, before.Remote(home).Address)
		move.From, hasFrom = find(move.From)
		move.To, hasTo = find(move.To)
		if hasLink && hasFrom && hasTo {
			translated = append(translated, move)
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
	s.manager.groups.awaitReturn(s.group)
	s.Close()
	if s.Channel != nil {
		s.Channel.Detach()
	}
}

// resume renews what depends on the view, for a session that stays. The engine reports each link again by itself.
func (s *Session) resume() {
	if lease := s.tenant.lease; lease != nil {
		lease.Links = s.leaseLinks()
	}
	if s.hint.Ports != nil {
		s.spreadHints()
	}
	s.showPending()
}
