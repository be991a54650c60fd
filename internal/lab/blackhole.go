package lab

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A Direction is a set of the ways in which frames cross a cable.
type Direction int

// The directions, as the node sees them.
const (
	Neither  Direction = 0
	Outbound Direction = 1
	Inbound  Direction = 2
	BothWays           = Outbound | Inbound
)

// Blackhole makes the switch drop the port's frames in exactly the given directions. The carrier stays.
func (p *Port) Blackhole(directions Direction) error { return p.Lose(directions, 1, 0) }

// lossScale is a loss of 100%, in the fixed-point form that the dropper reads.
const lossScale = 1 << 16

// Lose is Blackhole for a random share of the frames that are longer than some size.
// After the first call for a port, it takes effect at one instant and disturbs nothing else.
func (p *Port) Lose(directions Direction, share float64, longerThan int32) error {
	if p.loss == nil {
		if err := p.Node.lab.Fabric.Do(p.addDroppers); err != nil {
			return fmt.Errorf("blackhole %s: %w", p, err)
		}
	}
	return p.loss.Put(uint32(0), [3]int32{int32(directions), int32(share * lossScale), longerThan})
}

func (p *Port) addDroppers() error {
	link, linkErr := netlink.LinkByName(p.SwitchPort())
	loss, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 12, MaxEntries: 1})
	if err := errors.Join(linkErr, err); err != nil {
		return errors.Join(err, loss.Close())
	}
	p.loss = loss
	p.Node.lab.OnClose(func() { loss.Close() })
	index := link.Attrs().Index
	qdisc := netlink.QdiscAttrs{LinkIndex: index, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0)}
	err = netlink.QdiscReplace(&netlink.Clsact{QdiscAttrs: qdisc})
	hooks := map[Direction]uint32{Outbound: netlink.HANDLE_MIN_INGRESS, Inbound: netlink.HANDLE_MIN_EGRESS}
	for direction, hook := range hooks {
		drop, loadErr := newDropper(loss, direction)
		if loadErr != nil {
			return loadErr
		}
		place := netlink.FilterAttrs{LinkIndex: index, Parent: hook, Handle: 1, Priority: 1, Protocol: unix.ETH_P_ALL}
		filter := &netlink.BpfFilter{FilterAttrs: place, Fd: drop.FD(), DirectAction: true}
		err = errors.Join(err, netlink.FilterReplace(filter), drop.Close())
	}
	return err
}

// newDropper returns a BPF program that drops frames. Any other way to drop needs a tool or an optional tc action.
func newDropper(loss *ebpf.Map, direction Direction) (*ebpf.Program, error) {
	const actionShot = 2
	return ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, License: "MIT", Instructions: asm.Instructions{
		asm.LoadMapValue(asm.R7, loss.FD(), 0),
		asm.LoadMem(asm.R0, asm.R7, 0, asm.Word),
		asm.And.Imm(asm.R0, int32(direction)),
		asm.JEq.Imm(asm.R0, 0, "pass"),
		asm.LoadMem(asm.R1, asm.R1, 0, asm.Word), // the frame's length
		asm.LoadMem(asm.R2, asm.R7, 8, asm.Word),
		asm.JLE.Reg(asm.R1, asm.R2, "pass"),
		asm.FnGetPrandomU32.Call(),
		asm.And.Imm(asm.R0, lossScale-1),
		asm.LoadMem(asm.R2, asm.R7, 4, asm.Word),
		asm.JGE.Reg(asm.R0, asm.R2, "pass"),
		asm.Mov.Imm(asm.R0, actionShot),
		asm.Return(),
		asm.Mov.Imm(asm.R0, 0).WithSymbol("pass"),
		asm.Return(),
	}})
}

// BlackholeRail calls Blackhole for every port of a rail.
func (l *Lab) BlackholeRail(rail int, directions Direction) error {
	var err error
	for _, node := range l.Nodes {
		err = errors.Join(err, node.Ports[rail].Blackhole(directions))
	}
	return err
}
