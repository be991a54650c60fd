package shaping

import (
	"time"
)

// A Meter measures what a port's queues send. The zero Meter is ready.
type Meter struct {
	read  time.Time
	bytes map[uint32]uint64
}

// Rates returns each queue's bits a second since the last call. A rate that is unknown is zero.
func (m *Meter) Rates(ifindex, queues int) []int64 {
	classes, _ := classesOf(ifindex)
	before := *m
	rates := make([]int64, queues)
	*m = Meter{time.Now(), map[uint32]uint64{}}
	for i := range rates {
		id := firstQueue + uint32(i)
		if c := classes[id]; c != nil && c.Statistics != nil && c.Statistics.Basic != nil {
			m.bytes[id] = c.Statistics.Basic.Bytes
		}
		if earlier, known := before.bytes[id]; known && m.bytes[id] >= earlier {
			rates[i] = int64(8 * float64(m.bytes[id]-earlier) / m.read.Sub(before.read).Seconds())
		}
	}
	return rates
}
