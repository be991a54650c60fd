package rtnl

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A Device is a network interface.
type Device struct {
	Index    int
	Name     string
	AltNames []string
	// Parent is the ifindex of the device that this one is stacked on, or zero. A parent in another namespace has a
	// negative number.
	Parent   int
	Flags    uint32
	MTU      int
	MAC      [6]byte
	Ethernet bool
	// VLAN is the id of a VLAN device, or zero.
	VLAN int
	// Kind is the type of a virtual device, such as "vlan".
	Kind string
	// Master is the ifindex of the bridge or bond that the device is in, or zero.
	Master int
	// IsProtoDown says that a program has taken the device's carrier away.
	IsProtoDown bool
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
		_ [2]uint64 // the packet counts
		Traffic
	}
	// An attribute that is absent leaves its value zero, here and below.
	_, _ = binary.Decode(attributes[unix.IFLA_STATS64], binary.NativeEndian, &stats)
	var altNames []string
	properties, _ := nl.ParseRouteAttr(attributes[unix.IFLA_PROP_LIST])
	for _, property := range properties {
		if property.Attr.Type == unix.IFLA_ALT_IFNAME {
			altNames = append(altNames, unix.ByteSliceToString(property.Value))
		}
	}
	kind := unix.ByteSliceToString(info[unix.IFLA_INFO_KIND])
	var vlan uint16
	if kind == "vlan" {
		data, _ := Attributes(info[unix.IFLA_INFO_DATA], 0)
		_, _ = binary.Decode(data[unix.IFLA_VLAN_ID], binary.NativeEndian, &vlan)
	}
	var mac [6]byte
	copy(mac[:], attributes[unix.IFLA_ADDRESS])
	return Device{
		MAC:         mac,
		Traffic:     stats.Traffic,
		Index:       int(header.Index),
		Name:        unix.ByteSliceToString(attributes[unix.IFLA_IFNAME]),
		Flags:       header.Flags,
		MTU:         int(Uint32(attributes[unix.IFLA_MTU])),
		Ethernet:    header.Type == unix.ARPHRD_ETHER,
		Kind:        kind,
		VLAN:        int(vlan),
		AltNames:    altNames,
		Master:      int(Uint32(attributes[unix.IFLA_MASTER])),
		IsProtoDown: slices.Contains(attributes[unix.IFLA_PROTO_DOWN], 1),
		Parent:      parentOf(kind, attributes),
	}, nil
}

// stackedKinds are the kinds of device that send by their parent's cable. For any other kind, IFLA_LINK is no parent:
// for a veth it is the far end.
var stackedKinds = []string{"vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec"}

func parentOf(kind string, attributes map[uint16][]byte) int {
	if !slices.Contains(stackedKinds, kind) {
		return 0
	}
	parent := int(Uint32(attributes[unix.IFLA_LINK]))
	if namespace := attributes[unix.IFLA_LINK_NETNSID]; namespace != nil {
		return -(int(Uint32(namespace))<<32 | parent)
	}
	return parent
}

// SameNamespace stands for a device's own namespace, in place of an ID.
const SameNamespace = -2

// ParentIn returns the ifindex of the device's parent if that is in some namespace, and otherwise zero. It takes the ID
// that the namespace has in the device's.
func (d Device) ParentIn(namespace int) int {
	switch {
	case namespace == SameNamespace:
		return max(d.Parent, 0)
	case d.Parent < 0 && -d.Parent>>32 == namespace:
		return int(uint32(-d.Parent))
	}
	return 0
}

// HasName reports whether "ip" would take a name for the device: its own, an alternative one, either with an alias's
// suffix such as ":1", or "if" and its index.
func (d Device) HasName(name string) bool {
	base, _, _ := strings.Cut(name, ":")
	return base == d.Name || slices.Contains(d.AltNames, name) || slices.Contains(d.AltNames, base) ||
		name == "if"+strconv.Itoa(d.Index)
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
