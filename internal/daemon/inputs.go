package daemon

import (
	"context"
	"time"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/linkstate"
)

func (in *instance) handlePorts(ports []linkstate.Port) {
	in.peers.bind(ports)
	in.ifindexes.set(in.view.Self, ports)
	in.loop.engine.SetPorts(time.Now(), ports)
	in.links.reconciler.SetPorts(ports)
}

func (in *instance) handleAlarm(alarm bpf.Alarm) {
	port := in.peers.ports[in.view.Paths[alarm.Path].Local]
	if alarm.NoCarrier && port.State == linkstate.PortUp {
		in.watch.devices.Recheck(port.Index)
	}
	in.loop.engine.Alarm(time.Now(), alarm.Path)
}

// runSlowEvents handles the events that are not urgent: the reconciler's reports, queries and the watchdog.
func (in *instance) runSlowEvents(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-in.reports.arrived:
			in.loop.handle(func() { in.reports.passTo(in.loop.engine) })
		case query := <-in.queries:
			in.loop.withLock(func() { query(in) })
		case <-in.notifier.watchdog:
			in.loop.handle(in.notifier.alive)
		}
	}
}
