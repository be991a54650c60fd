package api

import (
	"net/netip"
	"time"
)

// An Explanation is the body of GET /v1/explain/PEER.
type Explanation struct {
	Peer Peer `json:"peer"`
	// Observing is set if the node only reports what it would do. No link has then moved.
	Observing bool            `json:"observing"`
	Links     []ExplainedLink `json:"links"`
	// Moves are the latest moves, oldest first.
	Moves []PastMove `json:"moves"`
}

// An ExplainedLink is a link and its candidate paths, in order of preference.
type ExplainedLink struct {
	Link
	Paths []Candidate `json:"paths"`
}

// A Candidate is a path that a link may take.
type Candidate struct {
	Device string     `json:"device"`
	Remote netip.Addr `json:"remote"`
	// Role is "in-use", "standby", "spare" or "unusable".
	Role string `json:"role"`
	// RTTMS is the best round trip seen, or zero.
	RTTMS float64 `json:"rtt_ms"`
	// DelayMS is the latest round trip, or zero.
	DelayMS float64 `json:"delay_ms"`
	Code    string  `json:"code"`
	Reason  string  `json:"reason"`
}

// A PastMove is a Move with its time and its cause.
type PastMove struct {
	Move
	Time   time.Time `json:"time"`
	Reason string    `json:"reason"`
}

// A LeaveRequest is the body of POST /v1/leave.
type LeaveRequest struct {
	Force bool `json:"force,omitempty"`
}

// Left answers a LeaveRequest.
type Left struct {
	Node string `json:"node"`
	// Warning says what could not be taken out of the state directory.
	Warning string `json:"warning,omitempty"`
}

// Reloaded is the answer to POST /v1/reload.
type Reloaded struct {
	Changed bool   `json:"changed"`
	Message string `json:"message"`
}
