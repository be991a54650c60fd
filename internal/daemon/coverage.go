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
// made under the loop's lock.
type coverage struct {
	loop      *loop
	counts    *bpf.Coverage
	ifindexes *ifindexTable

	mu    sync.Mutex // guards the rest
	read  time.Time
	rates map[int]map[netip.Addr]uint64
}

// uncovered returns the traffic of no link by local port, from a reading that is newer than maxAge.
func (c *coverage) uncovered(maxAge time.Duration) map[netip.Addr]api.Uncovered {
	c.mu.Lock()
	if time.Since(c.read) >= maxAge {
		c.rates, _ = c.counts.Rates() // it fails only once the map is closed
		c.read = time.Now()
	}
	rates := c.rates
	c.mu.Unlock()

	byPort := map[netip.Addr]api.Uncovered{}
	for address, ifindex := range c.ifindexes.get() {
		byPort[address] = api.UncoveredOf(rates[ifindex])
	}
	return byPort
}

// refreshUncovered gives the switchover manager a fresh reading.
func (c *coverage) refreshUncovered() {
	uncovered := c.uncovered(0)
	c.loop.withManager(func(manager *switchover.Manager) { manager.SetUncovered(uncovered) })
}
