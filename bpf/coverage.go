package bpf

import (
	"errors"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// A Coverage is the programs' count of the traffic that belongs to no link. It is safe for concurrent use.
type Coverage struct {
	counters *ebpf.Map
	// grownAt is when a link last began to be steered. Traffic that was last counted before then may be that link's.
	grownAt atomic.Uint64
}

// coarseNow reads the programs' clock, in nanoseconds.
func coarseNow() uint64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC_COARSE, &now) // every kernel has it
	return uint64(now.Nano())
}

// NewCoverage returns an empty Coverage, for Options.
func NewCoverage() (*Coverage, error) {
	spec, err := loadNicd()
	if err != nil {
		return nil, err
	}
	counters, err := ebpf.NewMap(spec.Maps[nicdMapNicdUncovered])
	return &Coverage{counters: counters}, err
}

// Close releases this process's reference to the counters.
func (c *Coverage) Close() error { return c.counters.Close() }

// Rates returns each device's bytes a second with each remote address, both ways together. A rate is that of the
// busiest of the last 16 seconds.
func (c *Coverage) Rates() (map[int]map[netip.Addr]uint64, error) {
	now, grownAt := coarseNow(), c.grownAt.Load()
	rates := map[int]map[netip.Addr]uint64{}
	var key nicdUncoveredKey
	var byCPU []nicdTally
	entries := c.counters.Iterate()
	for entries.Next(&key, &byCPU) {
		rate := rateOf(byCPU, now/uint64(time.Second))
		if rate == 0 || !slices.ContainsFunc(byCPU, func(tally nicdTally) bool { return tally.SeenAt > grownAt }) {
			continue
		}
		if rates[int(key.Ifindex)] == nil {
			rates[int(key.Ifindex)] = map[netip.Addr]uint64{}
		}
		rates[int(key.Ifindex)][key.Remote.addr()] = rate
	}
	// Traffic with very many addresses replaces entries faster than they are read. A partial result is good enough.
	if err := entries.Err(); !errors.Is(err, ebpf.ErrIterationAborted) {
		return rates, err
	}
	return rates, nil
}

func rateOf(byCPU []nicdTally, now uint64) (busiest uint64) {
	const kept = uint64(len(nicdTally{}.Bytes))
	for age := range min(kept, now+1) {
		second := now - age
		var bytes uint64
		for _, tally := range byCPU {
			if seen := tally.SeenAt / uint64(time.Second); second <= seen && seen < second+kept {
				bytes += tally.Bytes[second%kept]
			}
		}
		busiest = max(busiest, bytes)
	}
	return busiest
}
