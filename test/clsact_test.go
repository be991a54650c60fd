package test

import (
	"errors"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
)

// The verdicts of tc. Each ends the chain of filters.
const (
	verdictAccept = 0
	verdictDrop   = 2
)

// newVerdictProgram loads a tc program that gives every packet one verdict.
func (c *cluster) newVerdictProgram(verdict int32) *ebpf.Program {
	c.t.Helper()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type:         ebpf.SchedCLS,
		License:      "MIT",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, verdict), asm.Return()},
	})
	c.must(err)
	return program
}

// addVerdictFilters puts a filter that gives every packet one verdict on both hooks of all the node's ports.
// The kernel puts a filter in front of those that have its priority already.
func (c *cluster) addVerdictFilters(node *lab.Node, priority uint16, verdict int32) {
	c.t.Helper()
	c.addVerdictFiltersOn(priority, verdict, node.Ports...)
}

func (c *cluster) addVerdictFiltersOn(priority uint16, verdict int32, ports ...*lab.Port) {
	c.t.Helper()
	program := c.newVerdictProgram(verdict)
	defer program.Close()
	for _, port := range ports {
		c.shell(port.Node, "tc qdisc replace dev %s clsact", port.Device)
		c.onDevice(port, func(ifindex int) error {
			add := func(hook uint32) error {
				place := netlink.FilterAttrs{
					LinkIndex: ifindex, Parent: hook, Priority: priority, Protocol: unix.ETH_P_ALL,
				}
				return netlink.FilterAdd(&netlink.BpfFilter{FilterAttrs: place, Fd: program.FD(), DirectAction: true})
			}
			return errors.Join(add(netlink.HANDLE_MIN_INGRESS), add(netlink.HANDLE_MIN_EGRESS))
		})
	}
}

// With tcx, nicd's programs come before every filter. With clsact, before Linux 6.6, nicd must get back in front.
func TestALaterFilterThatEndsTheChainDoesNotStopFailover(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Settings: quickFailback})
	from, to := c.a.Ports[0], c.b.Ports[0]

	// The control has no nicd. The traffic flows only because the first filter ends the chain.
	c.addVerdictFilters(c.a, 1, verdictAccept)
	c.addVerdictFilters(c.a, 9, verdictDrop)
	streams := c.startTraffic(from, to)

	c.must(c.Protect(c.ctx))
	c.addVerdictFilters(c.a, 1, verdictAccept)
	c.must(from.Blackhole(lab.BothWays))
	c.awaitVia(from, to, "eth1")
	streams.recovers()

	// Another filter comes while the link is on its backup.
	c.addVerdictFilters(c.a, 1, verdictAccept)
	streams.recovers()
	c.must(from.Blackhole(lab.Neither), c.AwaitHome(c.ctx))
	streams.recovers()
	streams.losesNothing()
}
