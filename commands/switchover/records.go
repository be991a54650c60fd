package switchover

import (
	"net/netip"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/failover/hold"
)

// Records are all that a board keeps on disk. They are one file, so a verdict and its holds are stored together or not at all.
type Records struct {
	hold.Set
	// Groups gives the ports of each runtime's group, which say what links its holds cover.
	Groups map[string][]netip.Addr `json:"groups,omitempty"`
	commit.Records
}

// disk lets all the saves that are asked for during one write share the next.
type disk struct {
	next, writing []func(error)
}

func (b *Manager) save(then func(error)) { b.disk.next = append(b.disk.next, then) }

func (b *Manager) takeSave() *Records {
	if b.disk.writing != nil || b.disk.next == nil {
		return nil
	}
	b.disk.writing, b.disk.next = b.disk.next, nil
	return new(b.Records())
}

// Records returns what the board would store now.
func (b *Manager) Records() Records {
	snapshot := b.records
	snapshot.Groups = map[string][]netip.Addr{}
	keep := func(owner string) {
		if g := b.groups[owner]; g != nil && !g.permanent {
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
func (b *Manager) Unsaved() bool { return b.disk.next != nil }

// Saved reports how the last save went.
func (b *Manager) Saved(err error) {
	written := b.disk.writing
	b.disk.writing = nil
	for _, then := range written {
		then(err)
	}
}
