package bpf

import (
	"testing"
	"time"
)

func TestABurstCountsForSixteenSeconds(t *testing.T) {
	tallyOf := func(bytesBySecond map[uint64]uint64) (tally nicdTally) {
		for second, bytes := range bytesBySecond {
			tally.SeenAt = max(tally.SeenAt, second*uint64(time.Second))
			tally.Bytes[second%16] = bytes
		}
		return tally
	}
	byCPU := []nicdTally{tallyOf(map[uint64]uint64{100: 3000, 105: 10}), tallyOf(map[uint64]uint64{100: 1000})}
	for now, want := range map[uint64]uint64{105: 4000, 115: 4000, 116: 10, 120: 10, 121: 0, 132: 0} {
		if got := rateOf(byCPU, now); got != want {
			t.Errorf("at %d s: got %d, want %d", now, got, want)
		}
	}
}
