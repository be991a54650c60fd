package doctor

import (
	"errors"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/rtnl"
	"github.com/nicd/nicd/internal/steering"
	"github.com/nicd/nicd/linkstate"
)

// checkOtherDevices finds devices in a port's subnet that are not nicd's to set up.
// A peer that takes one's ARP answer sends its probes where nothing listens.
func (e *Exam) checkOtherDevices() error {
	devices, devicesErr := rtnl.Devices()
	addresses, addressesErr := rtnl.Addresses()
	for _, address := range addresses {
		device := devices[address.Index]
		isPort := slices.ContainsFunc(e.ports, func(p linkstate.Port) bool { return p.Index == address.Index })
		at := slices.IndexFunc(e.ports, func(p linkstate.Port) bool { return p.Subnet.Contains(address.Prefix.Addr()) })
		if isPort || at < 0 || !address.Prefix.Addr().Is4() || !answersForOthers(device) {
			continue
		}
		e.found(api.LevelWarning, "arp", "sysctl -w "+sysctlSetting(device.Name, "ipv4/arp_ignore", "1"),
			"%s is not one of nicd's ports, but is in the subnet of %s and answers ARP in its name: peers may find that port silent", device.Name, e.ports[at].Device)
		delete(devices, address.Index) // one finding, however many addresses it has
	}
	return errors.Join(devicesErr, addressesErr)
}

func answersForOthers(device rtnl.Device) bool {
	return device.Ethernet && device.Flags&(unix.IFF_UP|unix.IFF_NOARP) == unix.IFF_UP &&
		steering.Sysctl(device.Name, "ipv4/arp_ignore") == "0" && steering.Sysctl(device.Name, "ipv4/arp_filter") == "0"
}
