package kernel

import (
	"errors"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/bpf/bypass"
	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// The handle of a bypass's filter says whether the device had a clsact qdisc already.
const (
	handleOnOthersQdisc = 0x6e696370
	handleOnOwnQdisc    = 0x6e696371
)

// bypassUsesTCX is false where the daemon could not recognise its program in tcx later.
func bypassUsesTCX() bool { return !bpf.NeedsClsact() && host.MayOpenPrograms() }

// A macvlanEgress is what a macvlan's egress has.
type macvlanEgress struct {
	// A bypass is either a program in tcx, or a filter with some handle.
	program   ebpf.ProgramID
	filter    uint32
	hasOthers bool
}

func (e macvlanEgress) hasBypass() bool { return e.program != 0 || e.filter != 0 }

// readEgress fails for a macvlan that has no hook for a bypass.
func (c child) readEgress() (egress macvlanEgress, err error) {
	err = c.in.do(func() error {
		egress.program, egress.hasOthers = bypass.FindInTCX(c.Index)
		hasQdisc, err := hasClsact(c.Index, c.Name)
		if errors.Is(err, errIngressQdisc) && bypassUsesTCX() {
			return nil
		}
		if !hasQdisc {
			return err
		}
		filters, err := rtnl.Filters(c.Index, netlink.HANDLE_MIN_EGRESS)
		for _, filter := range filters {
			if filter.Handle == handleOnOthersQdisc || filter.Handle == handleOnOwnQdisc {
				egress.filter = filter.Handle
			} else if filter.Handle != 0 {
				egress.hasOthers = true
			}
		}
		return err
	})
	return egress, err
}

// removeProgram takes a bypass's program off a macvlan, if its egress has one.
func (c child) removeProgram(egress macvlanEgress) error {
	switch {
	case egress.program != 0:
		return c.in.do(func() error { return bypass.DetachTCX(c.Index, egress.program) })
	case egress.filter != 0:
		return c.in.do(func() error { return removeBypassFilter(c.Device, egress.filter) })
	}
	return nil
}

// removeAnyProgram is removeProgram for a macvlan whose egress has not been read.
func (c child) removeAnyProgram() error {
	egress, err := c.readEgress()
	if egress.hasBypass() || errors.Is(err, errIngressQdisc) {
		return c.removeProgram(egress)
	}
	return err
}

// attachToMacvlan must run in the macvlan's namespace.
func attachToMacvlan(ifindex int, programs *bypass.Programs) error {
	if bypassUsesTCX() {
		return programs.AttachTCX(ifindex)
	}
	return addBypassFilter(ifindex, netlink.HANDLE_MIN_EGRESS, programs.ToVeth)
}

func addBypassFilter(ifindex int, hook uint32, program *ebpf.Program) error {
	handle := uint32(handleOnOwnQdisc)
	if err := netlink.QdiscAdd(clsact(ifindex)); errors.Is(err, unix.EEXIST) {
		handle = handleOnOthersQdisc
	} else if err != nil {
		return err
	}
	attributes := bypassFilter(ifindex, hook, handle)
	return netlink.FilterReplace(
		&netlink.BpfFilter{FilterAttrs: attributes, Fd: program.FD(), Name: "nicd_bypass", DirectAction: true})
}

func removeBypassFilter(macvlan rtnl.Device, handle uint32) error {
	err := rtnl.DeleteBPFFilter(bypassFilter(macvlan.Index, netlink.HANDLE_MIN_EGRESS, handle))
	if err != nil || handle == handleOnOthersQdisc {
		return err
	}
	return removeUnusedClsact(macvlan)
}

// bypassFilter has the last priority, so that a filter which is added later applies until the bypass is removed.
func bypassFilter(ifindex int, hook, handle uint32) netlink.FilterAttrs {
	const lastPriority = 0xffff
	return netlink.FilterAttrs{
		LinkIndex: ifindex, Parent: hook, Handle: handle, Protocol: unix.ETH_P_ALL, Priority: lastPriority,
	}
}
