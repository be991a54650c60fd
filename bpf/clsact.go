package bpf

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

const (
	// nicd's filter has this handle or the next, so that a new filter can be added before the old one is deleted.
	filterHandle = 0x6e696364
	// Filters of one priority must be of one kind, so nicd may have to try several priorities, up to this one.
	lastPriority = 64
)

// attachClsact needs the qdisc to exist. Of the filters with one priority, the one that was added last runs first.
func attachClsact(ifindex int, h hook, program attachable) (placed bool, _ error) {
	filters, err := listFilters(ifindex, h)
	if err != nil {
		return false, err
	}
	own := ownFilters(filters)
	if len(own) == 1 && own[0].Id == int(program.id) && firstOfItsPriority(filters, own[0]) {
		return false, nil
	}
	if len(own) > 1 { // an earlier process ended between the two steps below
		if err := deleteFilters(own[1:]); err != nil {
			return false, err
		}
		own = own[:1]
	}
	filter := &netlink.BpfFilter{
		FilterAttrs: netlink.FilterAttrs{
			LinkIndex: ifindex, Parent: h.clsact, Handle: filterHandle, Protocol: unix.ETH_P_ALL, Priority: 1,
		},
		Fd:           program.FD(),
		Name:         programPrefix + h.name,
		DirectAction: true,
	}
	if len(own) > 0 {
		filter.Handle = own[0].Handle ^ 1
	}
	err = netlink.FilterAdd(filter)
	for errors.Is(err, unix.EINVAL) && filter.Priority < lastPriority {
		filter.Priority++
		err = netlink.FilterAdd(filter)
	}
	if err != nil {
		return false, err
	}
	return true, deleteFilters(own)
}

func firstOfItsPriority(filters []netlink.Filter, own *netlink.BpfFilter) bool {
	at := slices.IndexFunc(filters, func(f netlink.Filter) bool { return f.Attrs().Priority == own.Priority })
	return filters[at] == netlink.Filter(own)
}

func detachClsact(ifindex int, h hook) (found bool, _ error) {
	filters, err := listFilters(ifindex, h)
	own := ownFilters(filters)
	return len(own) > 0, errors.Join(err, deleteFilters(own))
}

func deleteFilters(filters []*netlink.BpfFilter) error {
	for _, filter := range filters {
		if err := rtnl.DeleteBPFFilter(filter.FilterAttrs); err != nil {
			return fmt.Errorf("detach %s: %w", filter.Name, err)
		}
	}
	return nil
}

// listFilters returns a hook's filters in the order in which they run.
func listFilters(ifindex int, h hook) ([]netlink.Filter, error) {
	list := func() ([]netlink.Filter, error) { return netlink.FilterList(rtnl.Link(ifindex), h.clsact) }
	filters, err := rtnl.Whole(list)
	if err != nil {
		return nil, fmt.Errorf("list tc filters: %w", err)
	}
	return filters, nil
}

func ownFilters(filters []netlink.Filter) (own []*netlink.BpfFilter) {
	for _, filter := range filters {
		f, isBPF := filter.(*netlink.BpfFilter)
		if isBPF && f.Handle&^1 == filterHandle && strings.HasPrefix(f.Name, programPrefix) {
			own = append(own, f)
		}
	}
	return own
}
