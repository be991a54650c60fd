package bpf

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/rtnl"
)

const (
	filterPrefix = "nicd_"
	filterHandle = 0x6e696364
	// Filters of one priority must be of one kind, so the first few may be closed to nicd.
	lastPriority = 64
)

// Attach puts the programs on a device's clsact qdisc, which must exist. Those of an earlier
// process are replaced in one step, so no packet passes unseen. Attaching again changes nothing.
//
// It uses clsact rather than tcx because such filters work before Linux 6.6 and outlive the process unpinned.
func (d *Datapath) Attach(ifindex int) error {
	return errors.Join(
		attach(ifindex, netlink.HANDLE_MIN_INGRESS, filterPrefix+"ingress", d.objects.NicdIngress),
		attach(ifindex, netlink.HANDLE_MIN_EGRESS, filterPrefix+"egress", d.objects.NicdEgress),
	)
}

func attach(ifindex int, hook uint32, name string, program *ebpf.Program) error {
	info, err := program.Info()
	if err != nil {
		return err
	}
	id, _ := info.ID()
	present, err := ownFilters(ifindex, hook)
	if err != nil || slices.ContainsFunc(present, func(f *netlink.BpfFilter) bool { return f.Id == int(id) }) {
		return err
	}

	filter := &netlink.BpfFilter{
		FilterAttrs:  netlink.FilterAttrs{LinkIndex: ifindex, Parent: hook, Handle: filterHandle, Protocol: unix.ETH_P_ALL, Priority: 1},
		Fd:           program.FD(),
		Name:         name,
		DirectAction: true,
	}
	if len(present) > 0 {
		filter.Priority = present[0].Priority
	}
	for err = netlink.FilterReplace(filter); errors.Is(err, unix.EINVAL) && filter.Priority < lastPriority; err = netlink.FilterReplace(filter) {
		filter.Priority++
	}
	if err != nil {
		return fmt.Errorf("attach %s: %w", name, err)
	}
	return nil
}

// Detach removes nicd's programs from a device, whichever process attached them, and reports whether there were any.
func Detach(ifindex int) (found bool, err error) {
	for _, hook := range []uint32{netlink.HANDLE_MIN_EGRESS, netlink.HANDLE_MIN_INGRESS} {
		filters, err := ownFilters(ifindex, hook)
		if err != nil {
			return found, err
		}
		for _, filter := range filters {
			found = true
			// Only the attributes: the library would otherwise send a descriptor that means nothing here.
			if err := netlink.FilterDel(&netlink.GenericFilter{FilterAttrs: filter.FilterAttrs, FilterType: filter.Type()}); err != nil {
				return found, fmt.Errorf("detach %s: %w", filter.Name, err)
			}
		}
	}
	return found, nil
}

func ownFilters(ifindex int, hook uint32) ([]*netlink.BpfFilter, error) {
	filters, err := rtnl.Whole(func() ([]netlink.Filter, error) { return netlink.FilterList(rtnl.Link(ifindex), hook) })
	if err != nil {
		return nil, fmt.Errorf("list tc filters: %w", err)
	}
	var own []*netlink.BpfFilter
	for _, filter := range filters {
		if f, ok := filter.(*netlink.BpfFilter); ok && f.Handle == filterHandle && strings.HasPrefix(f.Name, filterPrefix) {
			own = append(own, f)
		}
	}
	return own, nil
}
