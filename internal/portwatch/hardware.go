package portwatch

import (
	"context"
	"fmt"
	"os"
	"sync/atomic"

	"github.com/nicd/nicd/internal/ethtool"
	"github.com/nicd/nicd/internal/nudge"
	"github.com/nicd/nicd/linkstate"
)

// hardware is what a port's driver says of it. That is asked aside, since the answer can take long and other ports' news must not wait.
type hardware struct {
	asked          nudge.Nudge
	port           atomic.Pointer[linkstate.Port]
	megabits, numa atomic.Int64
}

func newHardware(ports int) []hardware {
	all := make([]hardware, ports)
	for i := range all {
		all[i].asked = nudge.New()
	}
	return all
}

func (h *hardware) known() (megabits, numa int) { return int(h.megabits.Load()), int(h.numa.Load()) }

func (h *hardware) ask(port linkstate.Port) {
	h.port.Store(&port)
	h.asked.Send()
}

// answer returns the index of the device that it was asked about, or zero. A link that has gone down again keeps its last speed.
func (h *hardware) answer() int {
	port := h.port.Swap(nil)
	if port == nil {
		return 0
	}
	if megabits := ethtool.Megabits(port.Device); megabits > 0 {
		h.megabits.Store(int64(megabits))
	}
	h.numa.Store(int64(numaNode(*port) + 1))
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

// numaNode gives -1 for none. The index is compared because /sys may show another namespace's devices.
func numaNode(port linkstate.Port) int {
	read := func(name string) (number int) {
		content, _ := os.ReadFile("/sys/class/net/" + port.Device + "/" + name) // filepath.Join would resolve ".." without following the link
		if _, err := fmt.Sscan(string(content), &number); err != nil {
			return -1
		}
		return number
	}
	if read("ifindex") != port.Index {
		return -1
	}
	return max(read("device/numa_node"), read("device/../numa_node")) // virtio's lies on its PCI parent
}
