package api

import "time"

// Etcd is a node's connection to etcd.
type Etcd struct {
	// State is StateUp or StateDown.
	State  string    `json:"state"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// LearnsPeers: the node's file lists only itself, so its peers are etcd's members.
	LearnsPeers bool `json:"learns_peers"`
}

// A ForgetRequest is the body of POST /v1/forget.
type ForgetRequest struct {
	Node string `json:"node"`
}

// Forgotten is its answer. Changed is false for a repeat.
type Forgotten struct {
	Node    string `json:"node"`
	Changed bool   `json:"changed"`
}
