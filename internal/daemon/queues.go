package daemon

import (
	"cmp"
	"context"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/kernel/shaping"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/linkstate"
)

const (
	readQueuesEvery = 250 * time.Millisecond
	// Rates are averaged over this many readings.
	readingsInRate = 4
)

// A queueMeter measures the ports' queues: their lengths for the order of backups, and their rates for the status.
type queueMeter struct {
	loop    *loop
	peers   *peerIO
	byQueue bool
	sharing qos.Settings
	// kernelRates are by device, and then by queue. The loop's lock guards them.
	kernelRates map[string][]int64
}

// run reads the ports' qdiscs, if anything needs them. A read can block, so it is made outside the lock.
func (m *queueMeter) run(ctx context.Context) error {
	byQueue, shapes := m.byQueue, m.sharing.Shapes()
	if !byQueue && !shapes {
		return nil
	}
	meters := make([]shaping.Meter, len(m.peers.view.Self.Ports))
	ticker := time.NewTicker(readQueuesEvery)
	defer ticker.Stop()
	for tick := 0; ; tick++ {
		var ports []linkstate.Port
		m.loop.handle(func() { ports = m.peers.ports })
		lengths, rates := make([]int, len(ports)), map[string][]int64{}
		for i, port := range ports {
			if byQueue && port.Index != 0 {
				lengths[i] = shaping.ReadBacklogs(port.Index).Total()
			}
			if shapes && port.Index != 0 && tick%readingsInRate == 0 {
				name := cmp.Or(m.peers.view.Self.Ports[i].Device, port.Device)
				rates[name] = meters[i].Rates(port.Index, len(m.sharing.Queues))
			}
		}
		m.loop.handle(func() {
			m.loop.engine.SetQueues(time.Now(), lengths)
			if len(rates) > 0 {
				m.kernelRates = rates
			}
		})
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
	}
}

func (m *queueMeter) addKernelRates(queues []api.Queue) {
	for i, q := range queues {
		if rates := m.kernelRates[q.Device]; rates != nil {
			queues[i].Use.Bandwidth += rates[m.sharing.Find(q.Name)]
		}
	}
}
