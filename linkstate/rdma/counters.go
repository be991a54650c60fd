package rdma

import (
	"maps"
	"path/filepath"
	"strconv"
)

// errorCounters explain a fault or warn of one. No driver has them all.
var errorCounters = []string{
	"counters/link_downed", "counters/link_error_recovery", "counters/port_rcv_errors", "counters/symbol_error",
	"hw_counters/link_downed", "hw_counters/local_ack_timeout_err", "hw_counters/retry_exceeded_err",
}

// counters holds the last reading of each error counter, by path.
type counters map[string]uint64

// grow reads the counters in a port's directory. It returns a copy of errors, with each counter's growth added.
func (last counters) grow(dir string, errors map[string]uint64) map[string]uint64 {
	grown := map[string]uint64{}
	maps.Copy(grown, errors)
	for _, path := range errorCounters {
		value, err := strconv.ParseUint(readLine(dir, path), 10, 64)
		if err != nil {
			continue
		}
		before, known := last[path]
		last[path] = value
		if value < before { // the counter was reset
			before = 0
		}
		if known && value > before {
			grown[filepath.Base(path)] += value - before
		}
	}
	return grown
}
