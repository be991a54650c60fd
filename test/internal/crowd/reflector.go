package crowd

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// reflectProbes gives the crowd's devices a fake of nicd's reflector, since the real one serves 32 addresses at most.
func (c *Crowd) reflectProbes() error {
	spec := &ebpf.ProgramSpec{Type: ebpf.SchedCLS, License: "MIT", Instructions: fakeReflector()}
	program, err := ebpf.NewProgram(spec)
	if err != nil {
		return err
	}
	defer program.Close()
	for _, device := range slices.Compact(slices.Clone(c.devices)) {
		hooks := netlink.QdiscAttrs{
			LinkIndex: device,
			Parent:    netlink.HANDLE_CLSACT,
			Handle:    netlink.MakeHandle(0xffff, 0),
		}
		place := netlink.FilterAttrs{
			LinkIndex: device, Parent: netlink.HANDLE_MIN_INGRESS, Handle: 1, Priority: 1, Protocol: unix.ETH_P_IP,
		}
		err = errors.Join(err,
			netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: hooks}),
			netlink.FilterAdd(&netlink.BpfFilter{FilterAttrs: place, Fd: program.FD(), DirectAction: true}),
		)
	}
	return err
}

// fakeReflector answers every IPv4 probe, and says no to every path query.
func fakeReflector() asm.Instructions {
	const (
		ifindexField, dataField, dataEndField = 40, 76, 80 // of struct __sk_buff
		macs, addresses, magic, kind          = 0, 26, 42, 46
		passOn                                = -1
	)
	word := func(text string) int32 { return int32(binary.NativeEndian.Uint32([]byte(text))) }
	swap := func(offset, size int16) (program asm.Instructions) {
		for at := offset; at < offset+size; at += 2 {
			program = append(program,
				asm.LoadMem(asm.R4, asm.R2, at, asm.Half),
				asm.LoadMem(asm.R5, asm.R2, at+size, asm.Half),
				asm.StoreMem(asm.R2, at, asm.R5, asm.Half),
				asm.StoreMem(asm.R2, at+size, asm.R4, asm.Half),
			)
		}
		return program
	}
	return slices.Concat(
		asm.Instructions{
			asm.LoadMem(asm.R2, asm.R1, dataField, asm.Word),
			asm.LoadMem(asm.R3, asm.R1, dataEndField, asm.Word),
			asm.Mov.Reg(asm.R4, asm.R2),
			asm.Add.Imm(asm.R4, kind+4),
			asm.JGT.Reg(asm.R4, asm.R3, "pass"),
			asm.LoadMem(asm.R4, asm.R2, magic, asm.Word),
			asm.JNE.Imm32(asm.R4, word("nicd"), "pass"),
			asm.LoadMem(asm.R4, asm.R2, kind, asm.Word),
			asm.JNE.Imm32(asm.R4, word("Q1A1"), "pass"),
		},
		swap(macs, 6), swap(addresses, 4), swap(kind, 2),
		asm.Instructions{
			asm.LoadMem(asm.R1, asm.R1, ifindexField, asm.Word),
			asm.Mov.Imm(asm.R2, 0),
			asm.FnRedirect.Call(),
			asm.Return(),
			asm.Mov.Imm(asm.R0, passOn).WithSymbol("pass"),
			asm.Return(),
		},
	)
}
