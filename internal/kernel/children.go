package kernel

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// A child is a device that is stacked on one in the daemon's namespace. It may itself be in any namespace.
type child struct {
	rtnl.Device
	in namespace
	// parent is an ifindex in the daemon's namespace.
	parent int
	// obstacle says why the child would stop if its parent lost its carrier.
	obstacle error
}

func (c child) String() string {
	name := fmt.Sprintf("the %s %s", c.Kind, c.Name)
	if c.in.IsOpen() {
		name += " in " + c.in.path
	}
	return name
}

func (c child) isMacvlan() bool { return c.Kind == "macvlan" || c.Kind == "macvtap" }

// childrenAmong returns those of a namespace's devices whose parents are in the daemon's namespace.
func childrenAmong(devices map[int]rtnl.Device, in namespace) (children []child, _ error) {
	stacked := slices.DeleteFunc(slices.Sorted(maps.Keys(devices)), func(i int) bool { return devices[i].Parent == 0 })
	if len(stacked) == 0 {
		return nil, nil
	}
	parentsID, err := in.daemonNamespaceID()
	if err != nil {
		return nil, err
	}
	for _, ifindex := range stacked {
		if parent := devices[ifindex].ParentIn(parentsID); parent != 0 {
			children = append(children, child{Device: devices[ifindex], in: in, parent: parent})
		}
	}
	return children, nil
}

// checkUpperDevices looks for a device on top of a macvlan, which would stop sending before the bypass saw its frames.
// A VLAN does not count, since no takeover moves tagged frames.
func (c child) checkUpperDevices(devices map[int]rtnl.Device) error {
	for _, ifindex := range slices.Sorted(maps.Keys(devices)) {
		upper := devices[ifindex]
		if upper.Parent == c.Index && upper.Kind != "vlan" || upper.Index == c.Master && upper.Kind == "bridge" {
			return fmt.Errorf("the %s %s on it can have no bypass", upper.Kind, upper.Name)
		}
	}
	return nil
}

// checkRoutesOutlastCarrier must run in the device's namespace.
func checkRoutesOutlastCarrier(device string) error {
	const setting = "ignore_routes_with_linkdown"
	if Sysctl(device, "ipv4/"+setting) > "0" || Sysctl(device, "ipv6/"+setting) > "0" {
		return errors.New(setting + " is set")
	}
	return nil
}
