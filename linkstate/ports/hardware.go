package ports

import (
	"context"
	"sync/atomic"

	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/support/wake"
	"github.com/nicd/nicd/linkstate"
	"github.com/nicd/nicd/linkstate/ethtool"
)

// hardware is what a port's driver says of the port. Each port has a goroutine that asks, since an answer can take long
// and other ports' events must not wait.
type hardware struct {
	asked          wake.Signal
	question       atomic.Pointer[question]
	megabits, numa atomic.Int64
	// cable is zero unless the port is a virtual function, or is stacked on one.
	cable atomic.Int64
}

// A question names a port, and the device at the bottom of the port's stack.
type question struct {
	linkstate.Port
	lowest rtnl.Device
}

func newHardware(ports int) []hardware {
	all := make([]hardware, ports)
	for i := range all {
		all[i].asked = wake.New()
	}
	return all
}

func (h *hardware) known() (megabits, numa int) { return int(h.megabits.Load()), int(h.numa.Load()) }

func (h *hardware) ask(port linkstate.Port, lowest rtnl.Device) {
	h.question.Store(&question{port, lowest})
	h.asked.Send()
}

// answer puts the pending question to the driver. It returns the device's ifindex, or zero if no question was pending.
// A link that has gone down again keeps its last speed.
func (h *hardware) answer() int {
	port := h.question.Swap(nil)
	if port == nil {
		return 0
	}
	if megabits := ethtool.Megabits(port.Device); megabits > 0 {
		h.megabits.Store(int64(megabits))
	}
	h.numa.Store(int64(hostDevices.numaNode(port.Device, port.Index) + 1))
	h.cable.Store(int64(hostDevices.cableOfFunction(port.lowest.Name, port.lowest.Index)))
	return port.Index
}

func (h *hardware) serve(ctx context.Context, recheck func(index int)) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-h.asked:
			if index := h.answer(); index != 0 {
				recheck(index)
			}
		}
	}
}
