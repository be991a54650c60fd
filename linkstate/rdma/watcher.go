// Package rdmawatch follows the RDMA side of local ports, and finds who uses it.
//
// The kernel sends no event when an RDMA port or its GID table changes, so it polls sysfs.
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
	calmInterval = time.Second
	// RDMA trails a network device, by seconds with some drivers. So a change of any port starts a spell of quick readings.
	eagerInterval = 50 * time.Millisecond
	eagerFor      = 5 * time.Second
	// These cost more: searching reads every GID table, and a counter can take a command to the firmware.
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

// Open returns the RDMA side of each port as it is. Root is where sysfs is mounted.
func Open(root string, addresses []netip.Addr, ports []linkstate.Port) (*Watcher, []linkstate.RDMA) {
	w := &Watcher{sysfs: sysfs(root), addresses: addresses, changed: wake.New(), found: make([]linkstate.RDMA, len(ports))}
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
	var eagerUntil time.Time
	for {
		interval := calmInterval
		if len(w.devices) > 0 && time.Now().Before(eagerUntil) {
			interval = eagerInterval
		}
		select {
		case <-ctx.Done():
			return nil
		case <-w.changed:
			eagerUntil, w.searched = time.Now().Add(eagerFor), time.Time{}
		case <-time.After(interval):
		}
		if w.refresh() {
			changed(w.found)
		}
	}
}

// refresh replaces w.found, which callers may keep, and reports whether any differs.
func (w *Watcher) refresh() bool {
	now, before, devices := time.Now(), w.found, list(w.sysfs.devices())
	search, count := now.Sub(w.searched) >= searchEvery, now.Sub(w.counted) >= countEvery
	if search {
		w.searched = now
	}
	if !slices.Equal(devices, w.devices) { // its GIDs come a moment after a device, so the next round searches too
		search, w.searched, w.devices = true, time.Time{}, devices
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
		if *r = w.sysfs.inspect(*r, w.addresses[i], port.Device); count || !r.SamePlace(before[i]) {
			r.Errors = w.counters[i].grow(w.sysfs.dir(*r), r.Errors)
		}
	}
	return !slices.EqualFunc(before, w.found, func(a, b linkstate.RDMA) bool { return a.SamePlace(b) && maps.Equal(a.Errors, b.Errors) })
}
