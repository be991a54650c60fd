package rtnl

import (
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// MACFilter lists the unicast and multicast addresses that a device accepts besides its own. The library's NeighList
// would read every device's, and every bridge's whole table.
func MACFilter(ifindex int) (macs [][6]byte, _ error) {
	header := nl.NewIfInfomsg(unix.AF_BRIDGE)
	header.Index = int32(ifindex)
	messages, err := Dump(unix.RTM_GETNEIGH, header)
	if err != nil {
		return nil, fmt.Errorf("list MAC addresses: %w", err)
	}
	for _, message := range messages {
		entry, err := netlink.NeighDeserialize(message)
		if err != nil {
			return nil, err
		}
		if entry.LinkIndex == ifindex && entry.Flags&netlink.NTF_SELF != 0 && len(entry.HardwareAddr) == 6 {
			macs = append(macs, [6]byte(entry.HardwareAddr))
		}
	}
	return macs, nil
}

// AddToMACFilter has a device accept an address. Unlike a socket's membership, that outlasts the process.
func AddToMACFilter(ifindex int, mac [6]byte) error {
	return netlink.NeighAdd(filterEntry(ifindex, mac))
}

// RemoveFromMACFilter undoes AddToMACFilter.
func RemoveFromMACFilter(ifindex int, mac [6]byte) error {
	return netlink.NeighDel(filterEntry(ifindex, mac))
}

func filterEntry(ifindex int, mac [6]byte) *netlink.Neigh {
	return &netlink.Neigh{
		LinkIndex: ifindex, Family: unix.AF_BRIDGE, State: netlink.NUD_PERMANENT, Flags: netlink.NTF_SELF,
		HardwareAddr: mac[:],
	}
}
