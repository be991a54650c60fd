package daemon

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/outside"
	"github.com/nicd/nicd/internal/support/wake"
)

// kernelReports holds the reconciler's reports on paths and ports, until the engine takes them.
type kernelReports struct {
	arrived wake.Signal
	// devices is nil unless the monitor of hosts without nicd has yet to take them.
	devices atomic.Pointer[[]outside.Device]

	mu sync.Mutex // guards the rest
	// newRoutes says whether the host has a route for a routed path. It holds only what the engine has not yet taken.
	newRoutes map[cluster.PathID]bool
	// detourBans are by port.
	detourBans map[int]string
}

func newKernelReports() *kernelReports {
	return &kernelReports{arrived: wake.New(), newRoutes: map[cluster.PathID]bool{}, detourBans: map[int]string{}}
}

// noteRoute records whether the host has a route for a path. The reconciler calls it.
func (r *kernelReports) noteRoute(path cluster.PathID, exists bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.newRoutes[path] = exists
	r.arrived.Send()
}

// noteDetourBan records why a port's traffic must not take a detour, or "" if it may. The reconciler calls it.
func (r *kernelReports) noteDetourBan(port int, reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if before, known := r.detourBans[port]; !known || before != reason {
		r.detourBans[port] = reason
		r.arrived.Send()
	}
}

// noteDevices records the devices that take part in takeovers. The reconciler calls it.
func (r *kernelReports) noteDevices(devices []outside.Device) {
	r.devices.Store(&devices)
	r.arrived.Send()
}

func (r *kernelReports) passTo(engine *failover.Engine) {
	r.mu.Lock()
	for port, reason := range r.detourBans {
		engine.SetDetourBan(time.Now(), port, reason)
	}
	changes := r.newRoutes
	r.newRoutes = map[cluster.PathID]bool{}
	r.mu.Unlock()
	for path, exists := range changes {
		engine.SetRouted(time.Now(), path, exists)
	}
}
