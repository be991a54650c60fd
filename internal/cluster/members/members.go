// Package members merges the records that nodes publish in etcd. The package has no I/O and no clock.
//
// The later of a node's two records wins, and a missing record changes nothing. So records can be merged in any order,
// and no node loses protection if etcd loses records or returns to old ones.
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

// A Member is a node's record. A record without ports says that the node was taken out.
type Member struct {
	config.NodeEntry
	Serial int64 `json:"serial"`
}

// Gone reports whether the node was taken out.
func (m Member) Gone() bool { return len(m.Ports) == 0 }

// Members has the latest record of each node, by name.
type Members map[string]Member

func (m Member) hasPrefixes() bool {
	return slices.ContainsFunc(m.Ports, func(port config.PortEntry) bool { return port.Prefixes != nil })
}

// supersedes reports whether m replaces other. Of two copies of one record, the copy with prefixes wins, because an
// older nicd stores a record without its prefixes.
func (m Member) supersedes(other Member) bool {
	return m.Serial > other.Serial || m.Serial == other.Serial && m.hasPrefixes() && !other.hasPrefixes()
}

// Learn stores a record if it supersedes the node's last, and reports whether it did.
func (ms Members) Learn(m Member) bool {
	if !m.supersedes(ms[m.Name]) {
		return false
	}
	ms[m.Name] = m
	return true
}

// Next returns a record that supersedes the node's last, whatever the clocks say.
func (ms Members) Next(now time.Time, entry config.NodeEntry) Member {
	return Member{entry, max(now.UnixMicro(), ms[entry.Name].Serial+1)}
}

// others returns the members besides a node, oldest first.
func (ms Members) others(self string) []Member {
	members := slices.SortedFunc(maps.Values(ms), func(a, b Member) int {
		return cmp.Or(cmp.Compare(a.Serial, b.Serial), cmp.Compare(a.Name, b.Name))
	})
	return slices.DeleteFunc(members, func(m Member) bool { return m.Gone() || m.Name == self })
}

// Objection says why an entry cannot join, such as an address that a member has already.
func (ms Members) Objection(entry config.NodeEntry) error {
	var set config.NodeSet
	for _, m := range ms.others(entry.Name) {
		_ = set.Add(withoutPrefixes(unranked(m.NodeEntry))) // a clash between other members is no objection
	}
	return set.Add(withoutPrefixes(unranked(entry)))
}

// unranked returns an entry without its ranks, for a node whose rank is taken. Two nodes that swap ranks clash for a
// while, and must stay protected meanwhile.
func unranked(entry config.NodeEntry) config.NodeEntry {
	entry.Ports = slices.Clone(entry.Ports)
	for i := range entry.Ports {
		entry.Ports[i].Rank = nil
	}
	return entry
}

// withoutPrefixes returns an entry without its prefixes, for a node whose prefix is taken. That happens while a prefix
// moves between nodes.
func withoutPrefixes(entry config.NodeEntry) config.NodeEntry {
	entry.Ports = slices.Clone(entry.Ports)
	for i := range entry.Ports {
		entry.Ports[i].Prefixes = nil
	}
	return entry
}

// rankObjection says why the other members leave out an entry's ranks: an older record has one of them.
func (ms Members) rankObjection(entry config.NodeEntry) error {
	var set config.NodeSet
	published, isPublished := ms[entry.Name]
	for _, m := range ms.others(entry.Name) {
		if !isPublished || published.Gone() || m.Serial < published.Serial {
			_ = set.Add(withoutPrefixes(m.NodeEntry)) // a clash between other members is no objection
		}
	}
	err := set.Add(withoutPrefixes(entry))
	if err != nil && set.Add(withoutPrefixes(unranked(entry))) == nil {
		return err
	}
	return nil
}

// Complete takes a configuration that lists one node, and returns a copy with the other members added. Of two members
// that clash, the newer is left out, in whole or in part.
func (ms Members) Complete(own *config.Config) (_ *config.Config, leftOut []string) {
	var set config.NodeSet
	self := own.Etcd.Entries[0]
	if err := ms.rankObjection(self); err != nil {
		self = unranked(self)
		leftOut = append(leftOut, fmt.Sprintf("leaving out this node's own ranks: %v", err))
	}
	_ = set.Add(self) // loading the configuration has checked the entry
	for _, m := range ms.others(self.Name) {
		switch err := set.Add(m.NodeEntry); {
		case err == nil:
		case set.Add(unranked(m.NodeEntry)) == nil:
			leftOut = append(leftOut, fmt.Sprintf("leaving out the ranks of the member %q: %v", m.Name, err))
		case set.Add(withoutPrefixes(m.NodeEntry)) == nil:
			leftOut = append(leftOut, fmt.Sprintf("leaving out the prefixes of the member %q: %v", m.Name, err))
		case set.Add(withoutPrefixes(unranked(m.NodeEntry))) == nil:
			leftOut = append(leftOut,
				fmt.Sprintf("leaving out the ranks and the prefixes of the member %q: %v", m.Name, err))
		default:
			leftOut = append(leftOut, fmt.Sprintf("leaving out the member %q: %v", m.Name, err))
		}
	}
	whole := *own
	whole.Nodes = set.Nodes
	whole.Ranks = set.Ranks
	slices.SortFunc(whole.Nodes, func(a, b cluster.Node) int { return cmp.Compare(a.Name, b.Name) })
	return &whole, leftOut
}
