package rtnl

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Loopback is the ifindex of lo in every namespace.
const Loopback = 1

// An Address is an IP address on a device.
type Address struct {
	Prefix netip.Prefix
	Index  int
	// Tentative addresses have not passed duplicate detection, and cannot be used.
	Tentative bool
	// Secondary marks a later IPv4 address in a subnet, or a temporary IPv6 address.
	Secondary bool
	Metric    uint32
}

// ParseAddress decodes RTM_NEWADDR or RTM_DELADDR.
func ParseAddress(message []byte) (Address, error) {
	attributes, err := Attributes(message, unix.SizeofIfAddrmsg)
	if err != nil {
		return Address{}, err
	}
	header := nl.DeserializeIfAddrmsg(message)
	// Where both are given, IFA_ADDRESS may be the far end of a point-to-point link.
	local, ok := attributes[unix.IFA_LOCAL]
	if !ok {
		local = attributes[unix.IFA_ADDRESS]
	}
	return Address{
		Prefix:    netip.PrefixFrom(Addr(local), int(header.Prefixlen)),
		Index:     int(header.Index),
		Tentative: header.Flags&(unix.IFA_F_TENTATIVE|unix.IFA_F_DADFAILED) != 0,
		Secondary: header.Flags&unix.IFA_F_SECONDARY != 0,
		Metric:    Uint32(attributes[unix.IFA_RT_PRIORITY]),
	}, nil
}

// Addresses lists every address in the namespace.
func Addresses() ([]Address, error) {
	messages, err := Dump(unix.RTM_GETADDR, nl.NewIfAddrmsg(unix.AF_UNSPEC))
	if err != nil {
		return nil, fmt.Errorf("list addresses: %w", err)
	}
	addresses := make([]Address, len(messages))
	for i, message := range messages {
		if addresses[i], err = ParseAddress(message); err != nil {
			return nil, err
		}
	}
	return addresses, nil
}
