package daemon

import (
	"context"
	"time"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

func (in *instance) handlePorts(ports []linkstate.Port) {
	in.peers.bind(ports)
	in.ifindexes.set(in.view.Self, ports)
	in.loop.engine.SetPorts(time.Now(), ports)
	in.loop.takeovers.SetPorts(ports)
	in.links.reconciler.SetPorts(ports)
}

func (in *instance) handleAlarm(alarm bpf.Alarm) {
	if alarm.Path == cluster.NoPath {
		in.handleDeviceAlarm(alarm)
		return
	}
	port := in.peers.ports[in.view.Paths[alarm.Path].Local]
	if alarm.NoCarrier && port.State == linkstate.PortUp {
		in.watch.devices.Recheck(port.Index)
	}
	in.loop.engine.Alarm(time.Now(), alarm.Path)
}

// handleDeviceAlarm rechecks every port for a lost carrier, since the device may have been on any port's cable.
func (in *instance) handleDeviceAlarm(alarm bpf.Alarm) {
	for _, port := range in.peers.ports {
		if alarm.NoCarrier && port.State == linkstate.PortUp {
			in.watch.devices.Recheck(port.Index)
		}
	}
	in.loop.takeovers.Alarm(alarm.Device)
}

func (in *instance) handleReports() {
	in.reports.passTo(in.loop.engine)
	if devices := in.reports.devices.Swap(nil); devices != nil {
		in.takeovers.setDevices(&in.loop.takeovers, *devices)
	}
}

// runSlowEvents handles the events that are not urgent: the reconciler's reports, queries and the watchdog.
func (in *instance) runSlowEvents(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-in.reports.arrived:
			in.loop.handle(in.handleReports)
		case query := <-in.queries:
			in.loop.withLock(func() { query(in) })
		case <-in.notifier.watchdog:
			in.loop.handle(in.notifier.alive)
		}
	}
}
