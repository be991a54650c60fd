package daemon

import (
	"net/netip"
	"sync"
	"time"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
)

// coverageServesFor is how long a status reuses a reading, since any user may ask for a status.
const coverageServesFor = 250 * time.Millisecond

// coverage reads the traffic that belongs to no link. A reading takes a system call for each address, so it is never
// made under the daemon's lock.
type coverage struct {
	counts *bpf.Coverage

	mu    sync.Mutex // guards the rest
	read  time.Time
	rates map[int]map[netip.Addr]uint64
}

// uncovered returns the traffic of no link by local port, from a reading that is newer than maxAge.
func (d *daemon) uncovered(maxAge time.Duration) map[netip.Addr]api.Uncovered {
	d.coverage.mu.Lock()
	if time.Since(d.coverage.read) >= maxAge {
		d.coverage.rates, _ = d.coverage.counts.Rates() // it fails only once the map is closed
		d.coverage.read = time.Now()
	}
	rates := d.coverage.rates
	d.coverage.mu.Unlock()

	byPort := map[netip.Addr]api.Uncovered{}
	for address, ifindex := range d.ifindexes() {
		byPort[address] = api.UncoveredOf(rates[ifindex])
	}
	return byPort
}

func (d *daemon) ifindexes() map[netip.Addr]int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.devices
}

// refreshUncovered gives the switchover manager a fresh reading.
func (d *daemon) refreshUncovered() {
	uncovered := d.uncovered(0)
	d.withManager(func(manager *switchover.Manager) { manager.SetUncovered(uncovered) })
}
