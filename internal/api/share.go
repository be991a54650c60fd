package api

import "time"

// CodeProfilesOff is the refusal to list profiles where there are none.
const CodeProfilesOff = "profiles-off"

// An Amount is a quantity of both resources. Bandwidth is in bits a second.
type Amount struct {
	Bandwidth  int64 `json:"bandwidth"`
	QueuePairs int64 `json:"queue_pairs"`
}

// AmountOf names the parts of an amount.
func AmountOf(amount [2]int64) Amount { return Amount{amount[0], amount[1]} }

// A Queue is one queue on one port.
type Queue struct {
	Name      string `json:"name"`
	Device    string `json:"device"`
	Guarantee Amount `json:"guarantee"`
	Max       Amount `json:"max"`
	// Asked includes the leases that wait. Use is the reported rate of the admitted leases, plus the kernel's traffic.
	Asked Amount `json:"asked"`
	Use   Amount `json:"use"`
	Grant Amount `json:"grant"`
}

// A Lease is one rank's share of a queue.
type Lease struct {
	Group   string `json:"group"`
	Rank    uint32 `json:"rank"`
	Queue   string `json:"queue"`
	Profile string `json:"profile"`
	// State is granted, warned, waiting or evicted.
	State    string    `json:"state"`
	Asked    Amount    `json:"asked"`
	Grant    Amount    `json:"grant"`
	Deadline time.Time `json:"deadline,omitzero"`
	// Reason says why the lease waits, unless the lease only waits for room.
	Reason string `json:"reason"`
	// Observed is set if the state and the grant are not enforced.
	Observed bool `json:"observed"`
}

// A Profile is an amount that a runtime can ask for by name.
type Profile struct {
	Name string `json:"name"`
	Amount
}
