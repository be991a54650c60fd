package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"time"
)

// SwitchOptions go with every request that changes the whole cluster.
type SwitchOptions struct {
	// Owner is "operator" unless given.
	Owner  string `json:"owner,omitempty"`
	Reason string `json:"reason,omitempty"`
	DryRun bool   `json:"dry_run,omitempty"`
	// Timeout, such as "5s", overrides switch.timeout.
	Timeout string `json:"timeout,omitempty"`
	// SkipDown goes on without the nodes that do not answer.
	SkipDown bool `json:"skip_down,omitempty"`
	// Force goes on past links that cannot move and runtimes that object.
	Force bool `json:"force,omitempty"`
}

// Ranks is a list that refuses null, which the decoder would take for rank 0.
type Ranks []uint32

// UnmarshalJSON reads a list of numbers.
func (r *Ranks) UnmarshalJSON(list []byte) error {
	if list[0] == '[' && bytes.Contains(list, []byte("null")) {
		return errors.New("a rank cannot be null")
	}
	return json.Unmarshal(list, (*[]uint32)(r))
}

// A SwitchRequest is the body of POST /v1/switch, and names ports by rank, by pattern or by rail.
type SwitchRequest struct {
	Backup       Ranks    `json:"backup,omitempty"`
	Default      Ranks    `json:"default,omitempty"`
	Drain        []string `json:"drain,omitempty"`
	Undrain      []string `json:"undrain,omitempty"`
	DrainRails   []string `json:"drain_rails,omitempty"`
	UndrainRails []string `json:"undrain_rails,omitempty"`
	SwitchOptions
}

// A SwitchResult describes a switch that was not refused.
type SwitchResult struct {
	ID string `json:"id"`
	// Changed is false for a repeat. In a dry run, Changed and Moves say what would happen.
	Changed bool         `json:"changed"`
	DryRun  bool         `json:"dry_run"`
	Moves   []SwitchMove `json:"moves"`
	// StillHeld are other owners' holds on the ports that were released.
	StillHeld []Hold `json:"still_held,omitempty"`
	// Overridden are the refusals that Force went past.
	Overridden []string `json:"overridden,omitempty"`
	// Skipped nodes took no part. Unconfirmed nodes voted, and will ask for the verdict.
	Skipped     []string `json:"skipped,omitempty"`
	Unconfirmed []string `json:"unconfirmed,omitempty"`
}

// A SwitchMove is a link and its two paths, each as two ports such as "a/eth0".
type SwitchMove struct {
	Link [2]string `json:"link"`
	From [2]string `json:"from"`
	To   [2]string `json:"to"`
	// MTU is set if the move lowers the link's MTU.
	// A node of an older version gives neither.
	MTU MTUDrop `json:"mtu,omitzero"`
}

// An MTUDrop is an MTU before a move, and the lower one after it.
type MTUDrop struct {
	From int `json:"from"`
	To   int `json:"to"`
}

// A Resolution is how POST /v1/resolve settled one switch.
type Resolution struct {
	ID          string   `json:"id"`
	Verdict     string   `json:"verdict"`
	Unconfirmed []string `json:"unconfirmed,omitempty"`
}

// A Switch is a switch that nicd leads, and that has not ended on this node.
type Switch struct {
	ID     string `json:"id"`
	Leader string `json:"leader"`
	// State is SwitchPreparing until the node has voted yes, and then SwitchInDoubt.
	State   string    `json:"state"`
	Summary string    `json:"summary"`
	Since   time.Time `json:"since"`
}

// The states of a Switch.
const (
	SwitchPreparing = "preparing"
	SwitchInDoubt   = "in-doubt"
)
