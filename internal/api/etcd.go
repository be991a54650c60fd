package api

import "time"

// Etcd is a node's connection to etcd.
type Etcd struct {
	// State is StateUp or StateDown.
	State  string    `json:"state"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// LearnsPeers is set if the node's file lists no other node, so that the peers are etcd's members.
	LearnsPeers bool `json:"learns_peers"`
}

// A ForgetRequest is the body of POST /v1/forget.
type ForgetRequest struct {
	Node string `json:"node"`
}

// Forgotten answers a ForgetRequest. Changed is false for a repeat.
type Forgotten struct {
	Node    string `json:"node"`
	Changed bool   `json:"changed"`
}
