package ports

import (
	"cmp"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// host mirrors the namespace's devices and addresses.
type host struct {
	devices   map[int]rtnl.Device
	addresses []rtnl.Address
}

func readHost() (h host, err error) {
	if h.devices, err = rtnl.Devices(); err == nil {
		h.addresses, err = rtnl.Addresses()
	}
	return h, err
}

func (h *host) apply(message syscall.NetlinkMessage) error {
	switch kind := message.Header.Type; kind {
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
		device, err := rtnl.ParseDevice(message.Data)
		// A bridge reports changes of its ports with the same message types, but in another address family.
		if err != nil || message.Data[0] != unix.AF_UNSPEC {
			return err
		}
		h.devices[device.Index] = device
		if kind == unix.RTM_DELLINK {
			delete(h.devices, device.Index)
			h.addresses = slices.DeleteFunc(h.addresses, func(a rtnl.Address) bool { return a.Index == device.Index })
		}
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		address, err := rtnl.ParseAddress(message.Data)
		if err != nil {
			return err
		}
		h.addresses = slices.DeleteFunc(h.addresses, func(a rtnl.Address) bool {
			return a.Index == address.Index && a.Prefix == address.Prefix
		})
		if kind == unix.RTM_NEWADDR {
			h.addresses = append(h.addresses, address)
		}
	}
	return nil
}

// locate finds a port, given what was last known of it.
func (h *host) locate(spec Spec, last linkstate.Port) linkstate.Port {
	port := linkstate.Port{Device: cmp.Or(spec.Device, last.Device)}
	// The copy that nicd keeps on lo, while the real address is away, does not count.
	holders := slices.DeleteFunc(slices.Clone(h.addresses), func(a rtnl.Address) bool {
		return a.Prefix.Addr() != spec.Address || a.Index == rtnl.Loopback || a.Tentative
	})
	if len(holders) > 0 {
		port.Subnet = holders[0].Prefix.Masked()
		if spec.Device == "" {
			port.Device = h.devices[holders[0].Index].Name
		}
	}

	device, found := h.named(port.Device)
	if found {
		port.Device = device.Name
	}
	if found && device.Ethernet {
		port.Cable = h.lowest(device)
		port.Index = device.Index
		port.MTU = device.MTU
		port.MAC = device.MAC
		port.VLAN = device.VLAN
		port.IsBridge = device.Kind == "bridge"
	}
	switch {
	case !found:
		port.State = linkstate.PortMissing
	case !device.Ethernet:
		port.State = linkstate.PortNotEthernet
	case device.Flags&unix.IFF_UP == 0:
		port.State = linkstate.PortAdminDown
	case device.Flags&unix.IFF_LOWER_UP == 0:
		port.State = linkstate.PortNoCarrier
	case !slices.ContainsFunc(holders, func(a rtnl.Address) bool { return a.Index == device.Index }):
		port.State = linkstate.PortNoAddress
	}
	return port
}

// hasReleased reports whether an address has left this host. isGone says that the address was seen to leave at some
// time since the port lost it.
func (h *host) hasReleased(address netip.Addr, port linkstate.Port, isGone bool) bool {
	worksWithout := port.State == linkstate.PortNoAddress && h.keepsOnlyOthers(address, port)
	return !h.holds(address) && (worksWithout || isGone)
}

// keepsOnlyOthers reports whether a port's device lacks its address, but has another.
func (h *host) keepsOnlyOthers(address netip.Addr, port linkstate.Port) bool {
	return !h.holds(address) && h.hasOtherAddress(h.devices[port.Index], address)
}

// askingDevice returns the device by which to ask whether another host has taken a port's address, or zero. The device
// is the port's own or, while the port is down, any that works in the address's subnet.
func (h *host) askingDevice(address netip.Addr, port linkstate.Port) int {
	if port.Subnet.IsValid() || port.State == linkstate.PortReleased {
		return 0
	}
	if port.State == linkstate.PortNoAddress {
		return port.Index
	}
	for _, a := range h.addresses {
		device := h.devices[a.Index]
		if device.Ethernet && device.Flags&unix.IFF_LOWER_UP != 0 && a.Prefix.Contains(address) {
			return a.Index
		}
	}
	return 0
}

// holds reports whether a device other than lo has an address, even a tentative one.
func (h *host) holds(address netip.Addr) bool {
	return slices.ContainsFunc(h.addresses, func(a rtnl.Address) bool {
		return a.Prefix.Addr() == address && a.Index != rtnl.Loopback
	})
}

// hasOtherAddress reports whether a device has another address of the same IP version that is not link-local.
func (h *host) hasOtherAddress(device rtnl.Device, address netip.Addr) bool {
	return slices.ContainsFunc(h.addresses, func(a rtnl.Address) bool {
		other := a.Prefix.Addr()
		return a.Index == device.Index && other != address && other.Is4() == address.Is4() && other.IsGlobalUnicast()
	})
}

// named finds a device by any of its names. A device's own name wins, since a name such as "if2" can also mean an
// ifindex.
func (h *host) named(name string) (match rtnl.Device, found bool) {
	for _, device := range h.devices {
		if device.Name == name {
			return device, true
		}
		if device.HasName(name) {
			match, found = device, true
		}
	}
	return match, found
}

// lowest returns the number of the device at the bottom of a stack, which may be in another namespace.
func (h *host) lowest(device rtnl.Device) int {
	for device.Parent != 0 {
		parent, isHere := h.devices[device.Parent]
		if !isHere {
			return device.Parent
		}
		device = parent
	}
	return device.Index
}
