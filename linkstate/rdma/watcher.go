// Package rdma follows the RDMA side of local ports, and finds its users.
//
// The kernel sends no event when an RDMA port or its GID table changes, so a Watcher polls sysfs.
package rdma

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nicd/nicd/internal/support/wake"
	"github.com/nicd/nicd/linkstate"
)

const (
	slowInterval = time.Second
	// RDMA state follows a network device late, by seconds with some drivers. So a change of any port starts a period
	// of fast polling.
	fastInterval = 50 * time.Millisecond
	fastFor      = 5 * time.Second
	// Searches and counters are read less often, since they cost more: a search reads every GID table, and a counter
	// can take a command to the firmware.
	searchEvery = 30 * time.Second
	countEvery  = 5 * time.Second
)

// A Watcher follows a fixed list of ports.
type Watcher struct {
	sysfs     sysfs
	addresses []netip.Addr
	ports     atomic.Pointer[[]linkstate.Port]
	changed   wake.Signal

	found             []linkstate.RDMA
	counters          []counters
	devices           []string
	searched, counted time.Time
}

// Open returns a Watcher, and the present RDMA side of each port. root is where sysfs is mounted.
func Open(root string, addresses []netip.Addr, ports []linkstate.Port) (*Watcher, []linkstate.RDMA) {
	w := &Watcher{
		sysfs: sysfs(root), addresses: addresses, changed: wake.New(), found: make([]linkstate.RDMA, len(ports)),
	}
	for range ports {
		w.counters = append(w.counters, counters{})
	}
	w.ports.Store(&ports)
	w.refresh()
	return w, w.found
}

// SetPorts reports a change of the network devices. It does not block.
func (w *Watcher) SetPorts(ports []linkstate.Port) {
	w.ports.Store(&ports)
	w.changed.Send()
}

// Run calls changed with all the ports whenever one changes, until ctx ends.
func (w *Watcher) Run(ctx context.Context, changed func([]linkstate.RDMA)) error {
	var fastUntil time.Time
	for {
		interval := slowInterval
		if len(w.devices) > 0 && time.Now().Before(fastUntil) {
			interval = fastInterval
		}
		select {
		case <-ctx.Done():
			return nil
		case <-w.changed:
			fastUntil = time.Now().Add(fastFor)
			w.searched = time.Time{}
		case <-wake.Aligned(interval):
		}
		if w.refresh() {
			changed(w.found)
		}
	}
}

// refresh replaces w.found with a new slice, since callers may keep the old slice. It reports whether any port differs.
func (w *Watcher) refresh() bool {
	now := time.Now()
	before := w.found
	devices := list(w.sysfs.devices())
	search := now.Sub(w.searched) >= searchEvery
	count := now.Sub(w.counted) >= countEvery
	if search {
		w.searched = now
	}
	if !slices.Equal(devices, w.devices) {
		// A device's GIDs appear a moment after the device, so the next poll searches too.
		search = true
		w.searched = time.Time{}
		w.devices = devices
	}
	if count {
		w.counted = now
	}

	w.found = slices.Clone(before)
	for i, port := range *w.ports.Load() {
		r := &w.found[i]
		if search && r.State != linkstate.RDMAReady {
			if found, ok := w.sysfs.find(port); ok {
				r.Device, r.Port = found.Device, found.Port
			}
		}
		if r.Device == "" {
			continue
		}
		*r = w.sysfs.inspect(*r, w.addresses[i], port.Device)
		if count || !r.SamePlace(before[i]) {
			r.Errors = w.counters[i].grow(w.sysfs.dir(*r), r.Errors)
		}
	}
	isSame := func(a, b linkstate.RDMA) bool { return a.SamePlace(b) && maps.Equal(a.Errors, b.Errors) }
	return !slices.EqualFunc(before, w.found, isSame)
}
