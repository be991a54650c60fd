package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/config"
)

// maxRecordSize has room for 32 ports with the longest names.
const maxRecordSize = 32 << 10

// A node is a [[node]] entry of the daemon's configuration.
type node struct {
	Name  string `toml:"name"`
	Ports []port `toml:"port,inline,multiline"`
}

// A port is a port of a node. Its JSON is what nodes publish, so later releases may only add to it.
type port struct {
	Address netip.Addr `json:"address" toml:"address"`
	Device  string     `json:"device,omitempty" toml:"device,omitempty"`
	Rail    string     `json:"rail,omitempty" toml:"rail,omitempty"`
	Weight  *int       `json:"weight,omitempty" toml:"weight"`
}

func haveSameAddress(a, b port) bool { return a.Address == b.Address }

func (n node) entry() config.NodeEntry {
	entry := config.NodeEntry{Name: n.Name}
	for _, p := range n.Ports {
		entry.Ports = append(entry.Ports,
			config.PortEntry{Address: p.Address.String(), Device: p.Device, Rail: p.Rail, Weight: p.Weight})
	}
	return entry
}

func (n node) check() error { return new(config.NodeSet).Add(n.entry()) }

// A record is what a node has published.
type record struct {
	name    string
	created time.Time
	// ports is JSON, and is not checked yet.
	ports string
}

func (r record) node() (node, error) {
	n := node{Name: r.name}
	if len(r.ports) > maxRecordSize {
		return n, fmt.Errorf("its record is larger than %d bytes", maxRecordSize)
	}
	if err := json.Unmarshal([]byte(r.ports), &n.Ports); err != nil {
		return n, fmt.Errorf("its record is damaged: %w", err)
	}
	return n, n.check()
}

// chooseMembers returns the nodes for the configuration, in order of name, and why any other is left out.
//
// A peer that has no valid record stays unless isGone says otherwise, so a loss of records costs no protection. Of two
// nodes that clash, a peer whose addresses have not changed stays, so one node's mistake costs no other its place.
// Otherwise the one with the older record stays.
func chooseMembers(self node, before []node, records []record, isGone func(string) bool) (_ []node, leftOut []string) {
	slices.SortFunc(records, func(a, b record) int {
		return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.name, b.name))
	})
	known := map[string]node{}
	for _, n := range before {
		known[n.Name] = n
	}
	var unchanged, changed []node
	isPublished := map[string]bool{self.Name: true}
	for _, r := range records {
		n, err := r.node()
		switch {
		case r.name == self.Name:
		case err != nil:
			leftOut = append(leftOut, fmt.Sprintf("ignoring the record of %q: %v", r.name, err))
		case slices.EqualFunc(n.Ports, known[n.Name].Ports, haveSameAddress):
			unchanged = append(unchanged, n)
			isPublished[n.Name] = true
		default:
			changed = append(changed, n)
			isPublished[n.Name] = true
		}
	}
	kept := slices.DeleteFunc(slices.Clone(before), func(n node) bool { return isPublished[n.Name] || isGone(n.Name) })

	var set config.NodeSet
	var members []node
	for _, n := range slices.Concat([]node{self}, kept, unchanged, changed) {
		if err := set.Add(n.entry()); err != nil {
			leftOut = append(leftOut, fmt.Sprintf("leaving out %q: %v", n.Name, err))
		} else {
			members = append(members, n)
		}
	}
	slices.SortFunc(members, func(a, b node) int { return cmp.Compare(a.Name, b.Name) })
	return members, leftOut
}
