// Package linkstate judges whether a port, and a path between two ports, is healthy.
//
// It has no I/O and no clock: callers bring the evidence and the time.
package linkstate

import (
	"net/netip"
	"time"
)

// KeptAddressLifetime is how long an address that its port has lost outlives the daemon, which could not release it.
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
	PortReleased    PortState = 6 // the address has left this host, so its links are no longer nicd's to move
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
	// Device is the kernel's name for the port or, while that has none, the last that it was known by.
	Device string
	// Index is the device's ifindex, or zero without a usable device.
	Index int
	// Cable is the same for ports that share one, such as a device and its VLANs. Zero is unknown.
	Cable int
	// Subnet is valid while some device holds the port's address.
	Subnet netip.Prefix
	MTU    int
	MAC    [6]byte
	// VLAN is the id of a VLAN device, or zero.
	VLAN int
	// Megabits is the speed that it last had, or zero. NUMA is its NUMA node plus one, or zero.
	Megabits, NUMA int
}

// Receives reports whether the port is set up and has its address, so that the stack can use it. It may lack a carrier.
func (p Port) Receives() bool {
	return p.State == PortUp || p.State == PortNoCarrier && p.Subnet.IsValid()
}

// Routes reports whether an address lies beyond the port's subnet.
func (p Port) Routes(address netip.Addr) bool {
	return p.Subnet.IsValid() && !p.Subnet.Contains(address)
}
