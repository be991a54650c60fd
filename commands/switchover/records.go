package switchover

import (
	"net/netip"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/failover/hold"
)

// Records are all that a manager keeps on disk. They are one file, so that a decision and its holds are stored together
// or not at all.
type Records struct {
	hold.Set
	// Groups gives the ports of each runtime's group, which say what links its holds cover.
	Groups map[string][]netip.Addr `json:"groups,omitempty"`
	commit.Records
}

// kept returns the holds that this node stores once a change set is committed. An operator's hold is stored by its
// port's node alone, and a group's hold by every node that has the group.
func (m *Manager) kept(changeSet hold.ChangeSet) hold.Set {
	return m.records.Set.With(changeSet).Without(func(h hold.Hold) bool {
		if h.Owner != changeSet.Owner {
			return false
		}
		if !h.ByOperator() {
			return m.groups.byName[h.Owner] == nil
		}
		place, known := m.view.Place(h.Port)
		return known && place.Node != m.view.Self.Name
	})
}

// disk batches saves: all that are asked for during one write share the next write.
type disk struct {
	next, writing []func(error)
}

func (d *disk) save(then func(error)) { d.next = append(d.next, then) }

func (m *Manager) takeSave() *Records {
	if m.disk.writing != nil || m.disk.next == nil {
		return nil
	}
	m.disk.writing, m.disk.next = m.disk.next, nil
	return new(m.Records())
}

// Records returns what the manager would store now.
func (m *Manager) Records() Records {
	snapshot := m.records
	snapshot.Groups = map[string][]netip.Addr{}
	keep := func(owner string) {
		if g := m.groups.byName[owner]; g != nil && !g.permanent {
			snapshot.Groups[owner] = g.ports
		}
	}
	for _, h := range snapshot.Holds {
		keep(h.Owner)
	}
	for _, vote := range snapshot.Votes {
		keep(vote.Proposal.Owner)
	}
	return snapshot
}

// Unsaved reports whether a save has been asked for that Take has not handed out.
func (m *Manager) Unsaved() bool { return m.disk.next != nil }

// Saved reports how the last save went.
func (m *Manager) Saved(err error) {
	written := m.disk.writing
	m.disk.writing = nil
	for _, then := range written {
		then(err)
	}
}
