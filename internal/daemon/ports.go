package daemon

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
	"github.com/nicd/nicd/linkstate/ports"
	"github.com/nicd/nicd/linkstate/rdma"
)

// A portWatch follows the local ports. It outlives a reload that keeps the list of ports, so that no event is missed.
type portWatch struct {
	specs   []ports.Spec
	devices *ports.Watcher
	rdma    *rdma.Watcher
	tasks   *tasks

	// The loop's lock guards the rest.
	ports     []linkstate.Port
	rdmaPorts []linkstate.RDMA
	// changed takes each change of ports. It is nil unless the instance that is handling events uses this watch.
	changed func([]linkstate.Port)
}

// watchPorts starts to watch a node's ports. It reuses the earlier watch, which may be nil, if the ports are the same.
func (d *daemon) watchPorts(ctx context.Context, self cluster.Node, earlier *portWatch) (_ *portWatch, err error) {
	w := &portWatch{}
	for _, port := range self.Ports {
		w.specs = append(w.specs, ports.Spec{Address: port.Address, Device: port.Device})
	}
	if earlier != nil && slices.Equal(earlier.specs, w.specs) {
		return earlier, nil
	}
	w.devices, w.ports, err = ports.Open(w.specs)
	if err != nil {
		return nil, err
	}
	w.rdma, w.rdmaPorts = rdma.Open(d.Sysfs, self.Addresses(), w.ports)
	takePorts := func(ports []linkstate.Port) {
		w.ports = ports
		w.rdma.SetPorts(ports)
		if w.changed != nil {
			w.changed(ports)
		}
	}
	takeRDMA := func(ports []linkstate.RDMA) {
		w.rdmaPorts = ports
		if w.changed != nil {
			d.loop.engine.SetRDMA(time.Now(), ports)
			d.loop.manager.Do(func() { d.loop.manager.SetRDMA(ports) })
		}
	}
	w.tasks = d.newTasks(ctx)
	w.tasks.Go(func(ctx context.Context) error { return w.devices.Run(ctx, locked(d.loop, takePorts)) })
	w.tasks.Go(func(ctx context.Context) error { return w.rdma.Run(ctx, locked(d.loop, takeRDMA)) })
	return w, nil
}

func (w *portWatch) close() {
	w.tasks.stop()
	w.devices.Close()
}

// An ifindexTable has the ifindex of each local port. It outlives a reload.
type ifindexTable struct {
	loop *loop
	// byAddress is guarded by the loop's lock. The map is replaced, and never changed.
	byAddress map[netip.Addr]int
}

// set takes the state of a node's ports. The caller holds the lock.
func (t *ifindexTable) set(self cluster.Node, ports []linkstate.Port) {
	t.byAddress = map[netip.Addr]int{}
	for i, port := range ports {
		t.byAddress[self.Ports[i].Address] = port.Index
	}
}

func (t *ifindexTable) get() (byAddress map[netip.Addr]int) {
	t.loop.withLock(func() { byAddress = t.byAddress })
	return byAddress
}
