package api

import (
	"fmt"
	"maps"
	"slices"

	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
)

// RDMA is the RDMA side of a port.
type RDMA struct {
	Device string `json:"device"`
	Port   int    `json:"port"`
	// State is "ready", "no-gid" or "down". GIDIndex is set only in the state "ready".
	State    string `json:"state"`
	GIDIndex *int   `json:"gid_index,omitempty"`
	// Errors is how much the error counters have grown since the daemon started, or loaded another configuration.
	Errors map[string]uint64 `json:"errors,omitempty"`
	// Protected counts the port's queue pairs that the verbs library would move.
	Protected int `json:"protected_queue_pairs,omitempty"`
	// Unprotected lists the users that have queue pairs on the port that nothing will move.
	Unprotected []RDMAUser `json:"unprotected,omitempty"`
	// Unlisted says why Unprotected may be incomplete.
	Unlisted string `json:"unlisted,omitempty"`
}

// An RDMAUser is a process or, with no PID, a kernel module.
type RDMAUser struct {
	PID        int32  `json:"pid,omitempty"`
	Name       string `json:"name"`
	QueuePairs int    `json:"queue_pairs"`
	// Reasons names each of those queue pairs, if the process runs with the verbs library.
	Reasons []QueuePairs `json:"reasons,omitempty"`
}

// RDMAOf returns nil for a port without RDMA.
func RDMAOf(r linkstate.RDMA) *RDMA {
	if r.State == linkstate.NoRDMA {
		return nil
	}
	described := &RDMA{Device: r.Device, Port: r.Port, State: r.State.String(), Errors: r.Errors}
	if r.State == linkstate.RDMAReady {
		described.GIDIndex = &r.GIDIndex
	}
	return described
}

// Name returns the device and port as the rdma tool prints them.
func (r *RDMA) Name() string { return fmt.Sprintf("%s/%d", r.Device, r.Port) }

// Condition completes a sentence that begins with the name.
func (r *RDMA) Condition() string {
	switch {
	case r.GIDIndex != nil:
		return fmt.Sprintf("is ready, with GID index %d", *r.GIDIndex)
	case r.State == linkstate.RDMANoGID.String():
		return "has no RoCE v2 GID for the port's address"
	default:
		return "is down"
	}
}

// ErrorList gives words such as "symbol_error +3".
func (r *RDMA) ErrorList() string {
	var words []string
	for _, name := range slices.Sorted(maps.Keys(r.Errors)) {
		words = append(words, fmt.Sprintf("%s +%d", name, r.Errors[name]))
	}
	return text.List(words)
}

// UserList names the unprotected users.
func (r *RDMA) UserList() string {
	var words []string
	for _, user := range r.Unprotected {
		pairs := text.Count(user.QueuePairs, "queue pair")
		if user.PID != 0 {
			pairs = fmt.Sprintf("process %d, %s", user.PID, pairs)
		}
		for _, reason := range user.Reasons {
			pairs += "; " + reason.String()
		}
		words = append(words, fmt.Sprintf("%s (%s)", text.Printable(user.Name), pairs))
	}
	return text.List(words)
}

func (s Status) unprotectedQueuePairs() (count int) {
	counted := map[string]bool{} // an IPv4 and an IPv6 port can share an RDMA port
	for _, port := range s.Ports {
		if port.RDMA != nil && !counted[port.RDMA.Name()] {
			counted[port.RDMA.Name()] = true
			for _, user := range port.RDMA.Unprotected {
				count += user.QueuePairs
			}
		}
	}
	return count
}
