// Package linkstate judges whether a port, and a path between two ports, is healthy.
//
// It has no I/O and no clock: callers bring the evidence and the time.
package linkstate

import (
	"net/netip"
	"time"
)

// KeptAddressLifetime is how long an address that nicd keeps for a port survives if the daemon dies without releasing
// the address.
const KeptAddressLifetime = 30 * time.Second

// PortState says whether a port can carry traffic and, if not, why.
// The values travel between nodes, so they never change.
type PortState uint8

// The states of a port.
const (
	PortUp          PortState = 0
	PortNoCarrier   PortState = 1
	PortAdminDown   PortState = 2
	PortMissing     PortState = 3 // there is no such device
	PortNoAddress   PortState = 4 // the device lacks the address, or may not use it yet
	PortNotEthernet PortState = 5
	PortReleased    PortState = 6 // the address has left this host, so nicd no longer moves its links
)

// String returns the state's stable code.
func (s PortState) String() string {
	switch s {
	case PortUp:
		return "up"
	case PortNoCarrier:
		return "no-carrier"
	case PortAdminDown:
		return "admin-down"
	case PortMissing:
		return "no-device"
	case PortNoAddress, PortReleased:
		return "no-address"
	case PortNotEthernet:
		return "not-ethernet"
	default:
		return "down"
	}
}

// A Port is what the kernel says of a local port.
type Port struct {
	State PortState
	// Device is the kernel's name for the port or, while the device is missing, the last known name.
	Device string
	// Index is the device's ifindex, or zero without a usable device.
	Index int
	// Cable is equal for ports that share a cable, such as a device and its VLANs. Zero is unknown.
	Cable int
	// Subnet is valid while some device holds the port's address.
	Subnet netip.Prefix
	MTU    int
	MAC    [6]byte
	// VLAN is the id of a VLAN device, or zero.
	VLAN int
	// IsBridge says that the device is a bridge.
	IsBridge bool
	// Megabits is the port's last known speed, or zero.
	Megabits int
	// NUMA is the port's NUMA node plus one, or zero.
	NUMA int
}

// Receives reports whether the port is administratively up and has its address, with or without a carrier.
func (p Port) Receives() bool {
	return p.State == PortUp || p.State == PortNoCarrier && p.Subnet.IsValid()
}

// Routes reports whether an address lies beyond the port's subnet.
func (p Port) Routes(address netip.Addr) bool {
	return p.Subnet.IsValid() && !p.Subnet.Contains(address)
}
