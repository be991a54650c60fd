package failover

import "time"

// ProbeCounts counts a local port's probes and samples, since the engine started.
type ProbeCounts struct {
	Sent, Lost uint64
	// Timed counts the round trips that were measured, and Delay is their sum.
	Timed uint64
	Delay time.Duration
}

// count adds probes that are known to be answered or lost.
func (c *ProbeCounts) count(sent, answered int) {
	c.Sent += uint64(sent)
	c.Lost += uint64(max(sent-answered, 0))
}

// addRTT adds one answered probe and its round trip.
func (c *ProbeCounts) addRTT(rtt time.Duration) {
	c.Sent++
	c.Timed++
	c.Delay += rtt
}
