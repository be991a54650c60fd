package bpf

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/rtnl"
)

const (
	filterHandle = 0x6e696364
	// Filters of one priority must be of one kind, so the first few may be closed to nicd.
	lastPriority = 64
)

// attachClsact needs the qdisc to exist.
func attachClsact(ifindex int, h hook, program attachable) (placed bool, _ error) {
	present, err := ownFilters(ifindex, h)
	if err != nil || slices.ContainsFunc(present, func(f *netlink.BpfFilter) bool { return f.Id == int(program.id) }) {
		return false, err
	}
	filter := &netlink.BpfFilter{
		FilterAttrs:  netlink.FilterAttrs{LinkIndex: ifindex, Parent: h.clsact, Handle: filterHandle, Protocol: unix.ETH_P_ALL, Priority: 1},
		Fd:           program.FD(),
		Name:         programPrefix + h.name,
		DirectAction: true,
	}
	if len(present) > 0 {
		filter.Priority = present[0].Priority
	}
	for err = netlink.FilterReplace(filter); errors.Is(err, unix.EINVAL) && filter.Priority < lastPriority; err = netlink.FilterReplace(filter) {
		filter.Priority++
	}
	return true, err
}

func detachClsact(ifindex int, h hook) (found bool, _ error) {
	filters, err := ownFilters(ifindex, h)
	for _, filter := range filters {
		// Only the attributes: the library would otherwise send a descriptor that means nothing here.
		if err := netlink.FilterDel(&netlink.GenericFilter{FilterAttrs: filter.FilterAttrs, FilterType: filter.Type()}); err != nil {
			return true, fmt.Errorf("detach %s: %w", filter.Name, err)
		}
	}
	return len(filters) > 0, err
}

func ownFilters(ifindex int, h hook) ([]*netlink.BpfFilter, error) {
	filters, err := rtnl.Whole(func() ([]netlink.Filter, error) { return netlink.FilterList(rtnl.Link(ifindex), h.clsact) })
	if err != nil {
		return nil, fmt.Errorf("list tc filters: %w", err)
	}
	var own []*netlink.BpfFilter
	for _, filter := range filters {
		if f, ok := filter.(*netlink.BpfFilter); ok && f.Handle == filterHandle && strings.HasPrefix(f.Name, programPrefix) {
			own = append(own, f)
		}
	}
	return own, nil
}
