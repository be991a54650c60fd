package propose

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/routes"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate/ethtool"
)

// A Host is what the kernel says of a machine's network. Its maps are keyed by ifindex.
type Host struct {
	Devices   map[int]rtnl.Device
	Addresses []rtnl.Address
	// Routes are the destinations that each device leads to, in any table.
	Routes map[int][]netip.Prefix
	// Speeds are zero where the driver gives none.
	Speeds map[int]cluster.Speed
}

// ReadDevices is ReadHost without the routes and the speeds, which can be slow to read.
func ReadDevices() (Host, error) {
	devices, devicesErr := rtnl.Devices()
	addresses, addressesErr := rtnl.Addresses()
	return Host{Devices: devices, Addresses: addresses}, errors.Join(devicesErr, addressesErr)
}

// ReadHost describes this network namespace. It needs no privilege.
func ReadHost() (Host, error) {
	h, err := ReadDevices()
	if err != nil {
		return Host{}, err
	}
	h.Speeds = map[int]cluster.Speed{}
	for _, address := range h.Addresses {
		if _, isKnown := h.Speeds[address.Index]; !isKnown && address.Prefix.Addr().IsGlobalUnicast() {
			h.Speeds[address.Index] = cluster.Speed(ethtool.Megabits(h.Devices[address.Index].Name)) * cluster.Mbit
		}
	}
	h.Routes, err = readRoutes()
	return h, err
}

// readRoutes leaves nicd's own routes out, so that a running daemon does not change the proposal.
func readRoutes() (map[int][]netip.Prefix, error) {
	all, err := rtnl.Whole(func() ([]netlink.Route, error) {
		return netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE)
	})
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	destinations := map[int][]netip.Prefix{}
	for _, route := range all {
		destination, err := netip.ParsePrefix(route.Dst.String())
		if err != nil || route.Type != unix.RTN_UNICAST || routes.IsOwnProtocol(int(route.Protocol)) {
			continue
		}
		destinations[route.LinkIndex] = append(destinations[route.LinkIndex], destination)
		for _, hop := range route.MultiPath {
			destinations[hop.LinkIndex] = append(destinations[hop.LinkIndex], destination)
		}
	}
	return destinations, nil
}
