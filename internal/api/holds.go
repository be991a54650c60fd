package api

import (
	"net/netip"
	"slices"
	"time"
)

// A Hold keeps links off a port. A pause has the same form, with no port.
type Hold struct {
	Node    string     `json:"node"`
	Port    string     `json:"port,omitempty"`
	Address netip.Addr `json:"address,omitzero"`
	Owner   string     `json:"owner"`
	Reason  string     `json:"reason"`
	Since   time.Time  `json:"since"`
}

// Holds is the body of GET /v1/holds: the holds and pauses of the whole cluster.
type Holds struct {
	Holds  []Hold `json:"holds"`
	Pauses []Hold `json:"pauses"`
	// Unreachable lists the nodes that did not answer, and may have more holds.
	Unreachable []string `json:"unreachable"`
	// FromEtcd lists the unreachable nodes whose holds were read from etcd instead.
	FromEtcd []string `json:"from_etcd,omitempty"`
}

// Add merges in one node's holds and pauses. A group's hold is listed once, although each node of the group has it.
func (all *Holds) Add(holds []Hold) {
	listed := map[Hold]bool{}
	all.Holds = slices.DeleteFunc(append(all.Holds, holds...), func(h Hold) (drop bool) {
		if !h.Address.IsValid() {
			all.Pauses = append(all.Pauses, h)
			return true
		}
		key := Hold{Address: h.Address, Owner: h.Owner}
		drop = listed[key]
		listed[key] = true
		return drop
	})
}
