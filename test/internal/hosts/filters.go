package hosts

import (
	"encoding/binary"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// These set-ups have a tc filter on a's eth0 that drops what leaves for one port. They need tc.
var (
	// EgressFilter leaves all else to later filters, as u32 and flower do.
	EgressFilter = egressFilter("tc filter", netlink.TC_ACT_UNSPEC)
	// FinalEgressFilter accepts all else and so ends the chain, as most BPF programs do.
	FinalEgressFilter = egressFilter("final tc filter", netlink.TC_ACT_OK)
)

func egressFilter(name string, otherwise netlink.TcAct) Setup {
	return Setup{Name: name, AfterStart: true, build: func(s *Site) {
		s.addFlow(betweenHomes("past the "+name, s.a, s.b), s.b.home(), firstOpenPort)
		flow := betweenHomes("dropped by the "+name, s.a, s.b)
		flow.Dropped = true
		s.addFlow(flow, s.b.home(), firstOpenPort)
		instructions := dropPort(s.Flows[len(s.Flows)-1], otherwise)
		s.run(s.a, "tc qdisc replace dev eth0 clsact")
		s.do(func() error { return s.a.Do(func() error { return addEgressFilter("eth0", instructions) }) })
	}}
}

// dropPort returns a program that drops the packets to a flow's port.
func dropPort(flow Flow, otherwise netlink.TcAct) asm.Instructions {
	const ethernetHeader, sourcePort = 14, 2
	ipHeader := int32(40)
	if flow.To.Addr().Is4() {
		ipHeader = 20
	}
	port := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, flow.To.Port()))
	return asm.Instructions{
		asm.Mov.Imm(asm.R2, ethernetHeader+ipHeader+sourcePort),
		asm.Mov.Reg(asm.R3, asm.RFP),
		asm.Add.Imm(asm.R3, -2),
		asm.Mov.Imm(asm.R4, 2),
		asm.FnSkbLoadBytes.Call(),
		asm.LoadMem(asm.R1, asm.RFP, -2, asm.Half),
		asm.Mov.Imm(asm.R0, int32(otherwise)),
		asm.JNE.Imm(asm.R1, int32(port), "end"),
		asm.Mov.Imm(asm.R0, int32(netlink.TC_ACT_SHOT)),
		asm.Return().WithSymbol("end"),
	}
}

func addEgressFilter(device string, instructions asm.Instructions) error {
	link, err := netlink.LinkByName(device)
	if err != nil {
		return err
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, License: "MIT", Instructions: instructions})
	if err != nil {
		return err
	}
	defer program.Close()
	place := netlink.FilterAttrs{
		LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_MIN_EGRESS, Priority: 10, Protocol: unix.ETH_P_ALL,
	}
	return netlink.FilterAdd(&netlink.BpfFilter{FilterAttrs: place, Fd: program.FD(), DirectAction: true})
}
