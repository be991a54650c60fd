package rtnl

import (
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Filter is one tc filter, of any kind. The netlink library's FilterList leaves out the kinds that it does not know.
type Filter struct {
	// Handle is zero for the head of a priority.
	Handle  uint32
	Kind    string
	Options map[uint16][]byte
}

// Filters returns the filters on one hook of a device's clsact qdisc.
func Filters(ifindex int, hook uint32) ([]Filter, error) {
	messages, err := Dump(unix.RTM_GETTFILTER, &nl.TcMsg{Ifindex: int32(ifindex), Parent: hook})
	if err != nil {
		return nil, fmt.Errorf("list tc filters: %w", err)
	}
	filters := make([]Filter, len(messages))
	for i, message := range messages {
		attributes, err := Attributes(message, nl.SizeofTcMsg)
		if err != nil {
			return nil, err
		}
		options, err := Attributes(attributes[nl.TCA_OPTIONS], 0)
		if err != nil {
			return nil, err
		}
		kind := unix.ByteSliceToString(attributes[nl.TCA_KIND])
		filters[i] = Filter{nl.DeserializeTcMsg(message).Handle, kind, options}
	}
	return filters, nil
}

// DeleteBPFFilter needs no program. Given a BpfFilter, the netlink library would send a file descriptor.
func DeleteBPFFilter(attributes netlink.FilterAttrs) error {
	return netlink.FilterDel(&netlink.GenericFilter{FilterAttrs: attributes, FilterType: "bpf"})
}
