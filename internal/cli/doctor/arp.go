package doctor

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/kernel"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// checkOtherDevices finds devices that are in a port's subnet and are not ports. A peer that learns such a device's MAC
// address for the port sends its probes where no program listens.
func (c *Checker) checkOtherDevices() error {
	devices, devicesErr := rtnl.Devices()
	addresses, addressesErr := rtnl.Addresses()
	for _, port := range c.ports {
		delete(devices, port.Index)
	}
	for _, address := range addresses {
		device, ip := devices[address.Index], address.Prefix.Addr()
		at := slices.IndexFunc(c.ports, func(p linkstate.Port) bool { return p.Index != 0 && p.Subnet.Contains(ip) })
		if at < 0 || !ip.Is4() || !answersARPForOthers(device) {
			continue
		}
		fix := "sysctl -w " + sysctlSetting(device.Name, "ipv4/arp_ignore", "1") + " " +
			sysctlSetting(device.Name, "ipv4/arp_announce", "2")
		c.found(api.LevelWarning, "arp", fix,
			"%s is not one of nicd's ports, but is in the subnet of %s and may answer ARP in its name: "+
				"peers would find that port silent",
			device.Name, c.ports[at].Device)
		delete(devices, address.Index) // one finding for each device
	}
	return errors.Join(devicesErr, addressesErr)
}

func answersARPForOthers(device rtnl.Device) bool {
	hasOwnMAC := device.Ethernet && device.Kind != "ipvlan"
	return hasOwnMAC && device.Flags&(unix.IFF_LOWER_UP|unix.IFF_NOARP) == unix.IFF_LOWER_UP &&
		slices.Contains([]string{"0", "3"}, kernel.Sysctl(device.Name, "ipv4/arp_ignore"))
}
