package api

import "time"

// Paths counts those of a port.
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
	// Delay is the sum of so many round trips.
	Timed uint64        `json:"timed"`
	Delay time.Duration `json:"delay_ns"`
}

// Count adds some whose fate is known.
func (p *Probes) Count(sent, answered int) {
	p.Sent, p.Lost = p.Sent+uint64(sent), p.Lost+uint64(max(sent-answered, 0))
}

// Time adds one that came back after a round trip.
func (p *Probes) Time(roundTrip time.Duration) {
	p.Sent, p.Timed, p.Delay = p.Sent+1, p.Timed+1, p.Delay+roundTrip
}
