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

// Lose is Blackhole for a random share of the frames that are longer than some size.
func (p *Port) Lose(directions Direction, share float64, longerThan int32) error {
	// A program is the one way to drop that needs no other tool and no optional tc action.
	const actionShot, scale = 2, 1 << 16
	drop, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, License: "MIT", Instructions: asm.Instructions{
		asm.LoadMem(asm.R6, asm.R1, 0, asm.Word), // the frame's length
		asm.FnGetPrandomU32.Call(),
		asm.And.Imm(asm.R0, scale-1),
		asm.JGE.Imm(asm.R0, int32(share*scale), "pass"),
		asm.JLE.Imm(asm.R6, longerThan, "pass"),
		asm.Mov.Imm(asm.R0, actionShot),
		asm.Return(),
		asm.Mov.Imm(asm.R0, 0).WithSymbol("pass"),
		asm.Return(),
	}})
	if err != nil {
		return fmt.Errorf("blackhole %s: %w", p, err)
	}
	defer drop.Close()

	return p.Node.lab.Fabric.Do(func() error {
		link, err := netlink.LinkByName(p.SwitchPort())
		if err != nil {
			return err
		}
		index := link.Attrs().Index
		err = netlink.QdiscReplace(&netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
			LinkIndex: index, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0),
		}})
		for direction, hook := range map[Direction]uint32{Outbound: netlink.HANDLE_MIN_INGRESS, Inbound: netlink.HANDLE_MIN_EGRESS} {
			place := netlink.FilterAttrs{LinkIndex: index, Parent: hook, Handle: 1, Priority: 1, Protocol: unix.ETH_P_ALL}
			if directions&direction != 0 {
				err = errors.Join(err, netlink.FilterReplace(&netlink.BpfFilter{FilterAttrs: place, Fd: drop.FD(), DirectAction: true}))
			} else if filters, _ := netlink.FilterList(link, hook); len(filters) > 0 {
				err = errors.Join(err, netlink.FilterDel(&netlink.GenericFilter{FilterAttrs: place, FilterType: "bpf"}))
			}
		}
		return err
	})
}

// BlackholeRail does the same to every port of a rail.
func (l *Lab) BlackholeRail(rail int, directions Direction) error {
	var err error
	for _, node := range l.Nodes {
		err = errors.Join(err, node.Ports[rail].Blackhole(directions))
	}
	return err
}
