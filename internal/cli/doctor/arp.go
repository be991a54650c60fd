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

// checkOtherDevices finds devices in a port's subnet that are not nicd's to set up.
// A peer that learns one's MAC address for the port sends its probes where nothing listens.
func (e *Exam) checkOtherDevices() error {
	devices, devicesErr := rtnl.Devices()
	addresses, addressesErr := rtnl.Addresses()
	for _, port := range e.ports {
		delete(devices, port.Index)
	}
	for _, address := range addresses {
		device, ip := devices[address.Index], address.Prefix.Addr()
		at := slices.IndexFunc(e.ports, func(p linkstate.Port) bool { return p.Index != 0 && p.Subnet.Contains(ip) })
		if at < 0 || !ip.Is4() || !speaksForOthers(device) {
			continue
		}
		fix := "sysctl -w " + sysctlSetting(device.Name, "ipv4/arp_ignore", "1") + " " + sysctlSetting(device.Name, "ipv4/arp_announce", "2")
		e.found(api.LevelWarning, "arp", fix,
			"%s is not one of nicd's ports, but is in the subnet of %s and may answer ARP in its name: peers would find that port silent", device.Name, e.ports[at].Device)
		delete(devices, address.Index) // one finding, however many addresses it has
	}
	return errors.Join(devicesErr, addressesErr)
}

func speaksForOthers(device rtnl.Device) bool {
	hasOwnMAC := device.Ethernet && device.Kind != "ipvlan"
	return hasOwnMAC && device.Flags&(unix.IFF_LOWER_UP|unix.IFF_NOARP) == unix.IFF_LOWER_UP &&
		slices.Contains([]string{"0", "3"}, kernel.Sysctl(device.Name, "ipv4/arp_ignore"))
}
