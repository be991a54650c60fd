// Package roster is the cluster's members, as they have published themselves. It has no I/O and no clock.
//
// Of two records of a node the later counts, and a record's absence says nothing. So any two rosters can be merged in any
// order, and an etcd that has lost records, or gone back to old ones, takes nobody's protection away.
package members

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/config"
)

// A Member is a node's record. One without ports says that the node was taken out.
type Member struct {
	config.NodeEntry
	Serial int64 `json:"serial"`
}

// Gone reports whether the node was taken out.
func (m Member) Gone() bool { return len(m.Ports) == 0 }

// A Members has the latest record of each node, by name.
type Members map[string]Member

func (m Member) hasPrefixes() bool {
	return slices.ContainsFunc(m.Ports, func(port config.PortEntry) bool { return port.Prefixes != nil })
}

// supersedes prefers, of two copies of one record, the one with prefixes: an older nicd stores a record without them.
func (m Member) supersedes(other Member) bool {
	return m.Serial > other.Serial || m.Serial == other.Serial && m.hasPrefixes() && !other.hasPrefixes()
}

// Learn reports whether a record was news.
func (r Members) Learn(m Member) bool {
	if !m.supersedes(r[m.Name]) {
		return false
	}
	r[m.Name] = m
	return true
}

// Next returns a record that supersedes the node's last, whatever the clocks say.
func (r Members) Next(now time.Time, entry config.NodeEntry) Member {
	return Member{entry, max(now.UnixMicro(), r[entry.Name].Serial+1)}
}

// others returns the members besides a node, oldest first.
func (r Members) others(self string) []Member {
	members := slices.SortedFunc(maps.Values(r), func(a, b Member) int { return cmp.Or(cmp.Compare(a.Serial, b.Serial), cmp.Compare(a.Name, b.Name)) })
	return slices.DeleteFunc(members, func(m Member) bool { return m.Gone() || m.Name == self })
}

// Objection says why an entry cannot join, such as an address that a member has already.
func (r Members) Objection(entry config.NodeEntry) error {
	var roll config.NodeSet
	for _, m := range r.others(entry.Name) {
		_ = roll.Add(withoutPrefixes(unranked(m.NodeEntry))) // that member's own affair
	}
	return roll.Add(withoutPrefixes(unranked(entry)))
}

// unranked is what remains of a node whose rank another has. Two nodes that swap ranks pass through that, and must stay protected.
func unranked(entry config.NodeEntry) config.NodeEntry {
	entry.Ports = slices.Clone(entry.Ports)
	for i := range entry.Ports {
		entry.Ports[i].Rank = nil
	}
	return entry
}

// withoutPrefixes is what remains of a node whose prefix another has, as while a prefix moves between nodes.
func withoutPrefixes(entry config.NodeEntry) config.NodeEntry {
	entry.Ports = slices.Clone(entry.Ports)
	for i := range entry.Ports {
		entry.Ports[i].Prefixes = nil
	}
	return entry
}

// rankObjection says why the other members leave out an entry's ranks: an older record has one of them.
func (r Members) rankObjection(entry config.NodeEntry) error {
	var roll config.NodeSet
	published, isPublished := r[entry.Name]
	for _, m := range r.others(entry.Name) {
		if !isPublished || published.Gone() || m.Serial < published.Serial {
			_ = roll.Add(withoutPrefixes(m.NodeEntry)) // that member's own affair
		}
	}
	err := roll.Add(withoutPrefixes(entry))
	if err != nil && roll.Add(withoutPrefixes(unranked(entry))) == nil {
		return err
	}
	return nil
}

// Complete returns a configuration that lists one node, with the other members added. Of two that clash, the newer is left out.
func (r Members) Complete(own *config.Config) (_ *config.Config, leftOut []string) {
	var roll config.NodeSet
	self := own.Etcd.Entries[0]
	if err := r.rankObjection(self); err != nil {
		self = unranked(self)
		leftOut = append(leftOut, fmt.Sprintf("leaving out this node's own ranks: %v", err))
	}
	_ = roll.Add(self) // it has been checked
	for _, m := range r.others(self.Name) {
		switch err := roll.Add(m.NodeEntry); {
		case err == nil:
		case roll.Add(unranked(m.NodeEntry)) == nil:
			leftOut = append(leftOut, fmt.Sprintf("leaving out the ranks of the member %q: %v", m.Name, err))
		case roll.Add(withoutPrefixes(m.NodeEntry)) == nil:
			leftOut = append(leftOut, fmt.Sprintf("leaving out the prefixes of the member %q: %v", m.Name, err))
		case roll.Add(withoutPrefixes(unranked(m.NodeEntry))) == nil:
			leftOut = append(leftOut,
				fmt.Sprintf("leaving out the ranks and the prefixes of the member %q: %v", m.Name, err))
		default:
			leftOut = append(leftOut, fmt.Sprintf("leaving out the member %q: %v", m.Name, err))
		}
	}
	whole := *own
	whole.Nodes, whole.Ranks = roll.Nodes, roll.Ranks
	slices.SortFunc(whole.Nodes, func(a, b cluster.Node) int { return cmp.Compare(a.Name, b.Name) })
	return &whole, leftOut
}
