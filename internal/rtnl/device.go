package rtnl

import (
	"encoding/binary"
	"fmt"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Device is a network interface.
type Device struct {
	Index    int
	Name     string
	Flags    uint32
	MTU      int
	MAC      [6]byte
	Ethernet bool
	// Kind is that of a virtual device, and Qdisc that of the root qdisc.
	Kind, Qdisc string
	Traffic
}

// Traffic is what a device has carried.
type Traffic struct{ ReceivedBytes, SentBytes uint64 }

// Link names a device to the netlink library, which needs no more than its index.
func Link(ifindex int) netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: ifindex}}
}

// ParseDevice decodes RTM_NEWLINK or RTM_DELLINK.
func ParseDevice(message []byte) (Device, error) {
	attributes, err := Attributes(message, unix.SizeofIfInfomsg)
	if err != nil {
		return Device{}, err
	}
	header := nl.DeserializeIfInfomsg(message)
	info, _ := Attributes(attributes[unix.IFLA_LINKINFO], 0)
	var stats struct {
		_ [2]uint64 // the packets
		Traffic
	}
	_, _ = binary.Decode(attributes[unix.IFLA_STATS64], binary.NativeEndian, &stats) // zeros will do if there are none
	var mac [6]byte
	copy(mac[:], attributes[unix.IFLA_ADDRESS])
	return Device{
		MAC:      mac,
		Traffic:  stats.Traffic,
		Index:    int(header.Index),
		Name:     unix.ByteSliceToString(attributes[unix.IFLA_IFNAME]),
		Flags:    header.Flags,
		MTU:      int(Uint32(attributes[unix.IFLA_MTU])),
		Ethernet: header.Type == unix.ARPHRD_ETHER,
		Kind:     unix.ByteSliceToString(info[unix.IFLA_INFO_KIND]),
		Qdisc:    unix.ByteSliceToString(attributes[unix.IFLA_QDISC]),
	}, nil
}

// Devices lists every device in the namespace by ifindex. Unlike the library's LinkList
// it asks for no SR-IOV data, which is slow to gather and can outgrow the receive buffer.
func Devices() (map[int]Device, error) {
	messages, err := Dump(unix.RTM_GETLINK, nl.NewIfInfomsg(unix.AF_UNSPEC))
	if err != nil {
		return nil, fmt.Errorf("list devices: %w", err)
	}
	devices := make(map[int]Device, len(messages))
	for _, message := range messages {
		device, err := ParseDevice(message)
		if err != nil {
			return nil, err
		}
		devices[device.Index] = device
	}
	return devices, nil
}
