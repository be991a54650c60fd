package daemon

import (
	"context"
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

	// The daemon's lock guards these.
	ports     []linkstate.Port
	rdmaPorts []linkstate.RDMA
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
	isInUse := func() bool { return d.current != nil && d.current.watch == w }
	takePorts := func(ports []linkstate.Port) {
		w.ports = ports
		w.rdma.SetPorts(ports)
		if isInUse() {
			d.current.handlePorts(ports)
		}
	}
	takeRDMA := func(ports []linkstate.RDMA) {
		w.rdmaPorts = ports
		if isInUse() {
			d.engine.SetRDMA(time.Now(), ports)
			d.manager.Do(func() { d.manager.SetRDMA(ports) })
		}
	}
	w.tasks = d.newTasks(ctx)
	w.tasks.Go(func(ctx context.Context) error { return w.devices.Run(ctx, locked(d, takePorts)) })
	w.tasks.Go(func(ctx context.Context) error { return w.rdma.Run(ctx, locked(d, takeRDMA)) })
	return w, nil
}

func (w *portWatch) close() {
	w.tasks.stop()
	w.devices.Close()
}

func (in *instance) latestPorts() []linkstate.Port {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.watch.ports
}
