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

// Holds is the body of GET /v1/holds: the orders that stand in the whole cluster.
type Holds struct {
	Holds  []Hold `json:"holds"`
	Pauses []Hold `json:"pauses"`
	// Unreachable nodes may have more.
	Unreachable []string `json:"unreachable"`
	// FromEtcd are those of them whose holds are listed all the same, as they last told etcd.
	FromEtcd []string `json:"from_etcd,omitempty"`
}

// Add gives a group's holds once, although each of its nodes has them.
func (all *Holds) Add(holds []Hold) {
	listed := map[Hold]bool{}
	all.Holds = slices.DeleteFunc(append(all.Holds, holds...), func(h Hold) (drop bool) {
		if !h.Address.IsValid() {
			all.Pauses = append(all.Pauses, h)
			return true
		}
		key := Hold{Address: h.Address, Owner: h.Owner}
		drop, listed[key] = listed[key], true
		return drop
	})
}
