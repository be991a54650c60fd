package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
)

// SwitchOptions go with every request that changes the whole cluster.
type SwitchOptions struct {
	// Owner is "operator" unless given.
	Owner  string `json:"owner,omitempty"`
	Reason string `json:"reason,omitempty"`
	DryRun bool   `json:"dry_run,omitempty"`
	// Timeout, such as "5s", takes the place of switch.timeout.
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

// A SwitchRequest is the body of POST /v1/switch. It names ports by rank, by pattern or by rail.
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
	// Changed is false for a repeat. In a dry run it says what would be, as do Moves.
	Changed bool         `json:"changed"`
	DryRun  bool         `json:"dry_run"`
	Moves   []SwitchMove `json:"moves"`
	// StillHeld are other owners' holds on the ports that were released.
	StillHeld []Hold `json:"still_held,omitempty"`
	// Overridden are the refusals that Force went past.
	Overridden []string `json:"overridden,omitempty"`
	// Skipped nodes took no part. Unconfirmed ones voted, and will ask for the verdict.
	Skipped     []string `json:"skipped,omitempty"`
	Unconfirmed []string `json:"unconfirmed,omitempty"`
}

// A SwitchMove is a link and its two paths, each as two ports such as "a/eth0".
type SwitchMove struct {
	Link [2]string `json:"link"`
	From [2]string `json:"from"`
	To   [2]string `json:"to"`
}

// A Resolution is how POST /v1/resolve settled one switch.
type Resolution struct {
	ID          string   `json:"id"`
	Verdict     string   `json:"verdict"`
	Unconfirmed []string `json:"unconfirmed,omitempty"`
}

// A Refusal is the body of every error that nicd's own handlers give.
type Refusal struct {
	Code    string `json:"code"`
	Message string `json:"error"`
	// Node refused a switch, on account of Port.
	Node string `json:"node,omitempty"`
	Port string `json:"port,omitempty"`
}

// Refusef returns a Refusal with a formatted message.
func Refusef(code, format string, args ...any) *Refusal {
	return &Refusal{Code: code, Message: fmt.Sprintf(format, args...)}
}

func (r *Refusal) Error() string { return r.Message }

// The codes of a Refusal, besides those that say why a path cannot be used.
const (
	CodeBadRequest = "bad-request"
	CodeTooLarge   = "too-large"
	CodeDenied     = "denied"
	CodeRateLimit  = "rate-limit"
	CodeTimeout    = "timeout"
	CodeBusy       = "busy"
	CodeInDoubt    = "in-doubt"
	CodeNodeDown   = "node-down"
	CodeRestarted  = "restarted"
	CodeMismatch   = "mismatch"
	CodeVetoed     = "vetoed"
	CodeDisk       = "disk"
	CodeEtcd       = "etcd"
	CodeRDMAInUse  = "rdma-in-use"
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

// A Switch is one that nicd leads, and that is not over on this node.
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

// A Runtime is a program that is attached over HDC.
type Runtime struct {
	Group string `json:"group"`
	Rank  uint32 `json:"rank"`
	PID   int32  `json:"pid"`
	UID   uint32 `json:"uid"`
	Votes bool   `json:"votes"`
}

// A Command is the body of POST /v1/commands.
type Command struct {
	Rank    *uint32 `json:"rank"`
	Command string  `json:"command"`
	Number  uint64  `json:"number,omitempty"`
	Backup  Ranks   `json:"backup,omitempty"`
	Default Ranks   `json:"default,omitempty"`
}

// A CommandReply is the device's answer to a Command.
type CommandReply struct {
	Status     string `json:"status"`
	Result     string `json:"result"`
	StatusCode uint32 `json:"status_code"`
	ResultCode uint32 `json:"result_code"`
	Number     uint64 `json:"number"`
	Cause      string `json:"cause"`
}

// ReplyOf spells a reply out.
func ReplyOf(r commands.Reply) CommandReply {
	return CommandReply{
		Status: r.Status.String(), Result: r.Result.String(), StatusCode: uint32(r.Status), ResultCode: uint32(r.Result), Number: r.Number, Cause: r.Cause,
	}
}
