package api

import "time"

// Paths counts a port's paths by state.
type Paths struct {
	Alive int `json:"alive"`
	Lossy int `json:"lossy"`
	Dead  int `json:"dead"`
}

// Probes counts a port's probes and samples, since the daemon started.
type Probes struct {
	Sent uint64 `json:"sent"`
	Lost uint64 `json:"lost"`
	// Refused counts the probes and messages that this host refused to send.
	Refused uint64 `json:"refused"`
	// Timed counts the round trips that were measured, and Delay is their sum.
	Timed uint64        `json:"timed"`
	Delay time.Duration `json:"delay_ns"`
}
