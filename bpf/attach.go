package bpf

import (
	"errors"
	"fmt"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"

	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/kernel/rtnl"
)

const programPrefix = "nicd_"

// A hook is one direction of a device, with its identifiers for tcx and for clsact.
type hook struct {
	name   string
	tcx    ebpf.AttachType
	clsact uint32
}

var hooks = [2]hook{
	{"ingress", ebpf.AttachTCXIngress, netlink.HANDLE_MIN_INGRESS},
	{"egress", ebpf.AttachTCXEgress, netlink.HANDLE_MIN_EGRESS},
}

// A programSet holds the ingress and egress programs, at their hooks' indexes, and then the program for lo.
type programSet [3]attachable

const forLoopback = 2

// Loopback is the ifindex of lo in every network namespace.
const Loopback = 1

// NeedsClsact reports whether the kernel lacks tcx, which came with Linux 6.6. The programs then go on a clsact qdisc.
// The qdisc is second best: adding one drops what the device sends at that instant, and tcx programs run before it.
func NeedsClsact() bool {
	_, _, err := queryTCX(Loopback, hooks[0])
	return err != nil
}

type attachable struct {
	*ebpf.Program
	id uint32
}

func (d *Datapath) addCopy(programs nicdPrograms) error {
	set := programSet{{Program: programs.NicdIngress}, {Program: programs.NicdEgress}, {Program: programs.NicdLoopback}}
	for i := range set {
		info, err := set[i].Info()
		if err != nil {
			return err
		}
		id, _ := info.ID()
		set[i].id = uint32(id)
	}
	d.copies = append(d.copies, set)
	return nil
}

func (d *Datapath) loadCopy() error {
	var programs nicdPrograms
	if err := d.spec.LoadAndAssign(&programs, &ebpf.CollectionOptions{MapReplacements: d.maps()}); err != nil {
		return err
	}
	return d.addCopy(programs)
}

// IDs returns the kernel's IDs of the programs. A process without CAP_SYS_ADMIN has no other way to recognise the
// programs that an earlier process attached.
func (d *Datapath) IDs() (ids []uint32) {
	for _, set := range d.copies {
		for _, program := range set {
			ids = append(ids, program.id)
		}
	}
	return ids
}

// Attach puts the programs first on a device, in place of an earlier process's programs, whose IDs are in earlier.
// No packet passes unseen meanwhile. Attach reports whether the programs were missing, or were not first.
func (d *Datapath) Attach(ifindex int, earlier []uint32) (changed bool, err error) {
	for i, h := range hooks {
		placed, hookErr := d.attach(ifindex, h, i, earlier)
		changed = changed || placed
		if hookErr != nil {
			err = errors.Join(err, fmt.Errorf("attach the %s program: %w", h.name, hookErr))
		}
	}
	return changed, err
}

// AttachLoopback puts a program on lo's ingress, as Attach would.
func (d *Datapath) AttachLoopback(earlier []uint32) error {
	if _, err := d.attach(Loopback, hooks[0], forLoopback, earlier); err != nil {
		return fmt.Errorf("attach the program for lo: %w", err)
	}
	return nil
}

// SetLoopbackReady tells the egress program whether lo has its program, and so may be used to segment packets.
func (d *Datapath) SetLoopbackReady(ready bool) error {
	var flag uint32
	setFlag(&flag, ready)
	return d.objects.NicdLoReady.Put(uint32(0), flag)
}

// attach puts one program of a programSet first on a hook.
func (d *Datapath) attach(ifindex int, h hook, which int, earlier []uint32) (placed bool, _ error) {
	if d.clsact {
		return attachClsact(ifindex, h, d.copies[0][which])
	}
	return d.attachTCX(ifindex, h, which, earlier)
}

// HasOtherEgressPrograms reports whether a device's egress has BPF programs besides nicd's, in tcx or in clsact.
func HasOtherEgressPrograms(ifindex int) (bool, error) {
	ids, _, _ := queryTCX(ifindex, hooks[1]) // the query fails on a kernel without tcx
	if slices.ContainsFunc(ids, func(id uint32) bool { return host.MayOpenPrograms() && !namedAsOurs(id) }) {
		return true, nil
	}
	filters, err := rtnl.Filters(ifindex, hooks[1].clsact)
	return slices.ContainsFunc(filters, func(filter rtnl.Filter) bool {
		return filter.Kind == "bpf" && filter.Handle != 0 && filter.Handle&^1 != filterHandle
	}), err
}

// Detach removes nicd's programs from a device, whichever process attached them, and reports whether there were any.
func Detach(ifindex int, known []uint32) (found bool, err error) {
	for _, h := range hooks {
		inClsact, clsactErr := detachClsact(ifindex, h)
		inTCX, tcxErr := detachTCX(ifindex, h, 0, known)
		found = found || inClsact || inTCX
		err = errors.Join(err, clsactErr, tcxErr)
	}
	return found, err
}
