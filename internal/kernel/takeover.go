package kernel

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/outside"
	"github.com/nicd/nicd/linkstate"
)

// TakeoverOptions say whether the devices are to be ready to take each other over.
type TakeoverOptions struct {
	Protect bool
	// Watch is empty if the gateways are to be probed.
	Watch []netip.Addr
	// Earlier is the last report of the previous Reconciler.
	Earlier []outside.Device
	// Report is given the devices whenever they change. It must not block.
	Report func([]outside.Device)
}

// takeovers prepares the devices for takeovers, and describes them.
type takeovers struct {
	TakeoverOptions
	// gateways are by ifindex.
	gateways    map[int][]netip.Addr
	children    *childKeeper
	hasReported bool
}

// prepareTakeovers has each device accept the others' MAC addresses in advance, so that the programs can fail over by
// themselves.
func (d *devices) prepareTakeovers() error {
	t := &d.takeovers
	if !t.Protect && t.hasReported {
		return nil
	}
	found := d.describeDevices()
	filters := map[int][]outside.MAC{}
	for _, port := range d.ports {
		if port.Index == 0 || !t.Protect && len(d.undo.addedMACs(port.Index)) == 0 {
			continue
		}
		var err error
		if filters[port.Index], err = rtnl.MACFilter(port.Index); err != nil {
			return err
		}
	}
	for i := range found {
		d.addChildren(&found[i], filters[found[i].Index], found)
	}
	t.children.exchange(found)
	if err := d.datapath.SetOwners(found); err != nil {
		return err
	}
	var errs error
	for ifindex, present := range filters {
		at := slices.IndexFunc(found, func(device outside.Device) bool { return device.Index == ifindex })
		if at < 0 {
			errs = errors.Join(errs, d.setMACFilter(ifindex, present, nil))
		} else if err := d.setMACFilter(ifindex, present, wantedMACs(found[at], found)); err != nil {
			found[at].NoBackup = fmt.Sprintf("does not accept other MAC addresses: %v", err)
		}
	}
	if !t.hasReported || !reflect.DeepEqual(found, t.Earlier) {
		t.Report(found)
	}
	t.Earlier = found
	t.hasReported = errs == nil
	return errs
}

// describeDevices returns each device that has a port, without what its MAC filter shows.
func (d *devices) describeDevices() (found []outside.Device) {
	if !d.takeovers.Protect {
		return nil
	}
	ids := map[netip.Addr]outside.ID{}
	for i, port := range d.ports {
		if port.Index == 0 {
			continue
		}
		at := slices.IndexFunc(found, func(device outside.Device) bool { return device.Index == port.Index })
		if at < 0 {
			at = len(found)
			found = append(found, outside.Device{ID: outside.ID(d.datapath.PortNumber(i)), Port: port, Ban: d.bans[i]})
		}
		ids[d.view.Self.Ports[i].Address] = found[at].ID
		d.addPort(&found[at], i)
	}
	for i := range found {
		device := &found[i]
		device.Watch = d.takeovers.hostsOf(*device, found)
		first := slices.IndexFunc(d.ports, func(port linkstate.Port) bool { return port.Index == device.Index })
		for _, backup := range d.view.Self.Ports[first].Backups {
			if id, exists := ids[backup]; exists {
				device.Backups = append(device.Backups, id)
			}
		}
	}
	return found
}

// addPort adds one of its ports to a device. A port that is down has lost its subnet, so that is taken from before.
func (d *devices) addPort(device *outside.Device, index int) {
	port, configured := d.ports[index], d.view.Self.Ports[index]
	address := netip.PrefixFrom(configured.Address, configured.Address.BitLen())
	for _, earlier := range d.takeovers.Earlier {
		isPorts := func(own netip.Prefix) bool { return own.Addr() == configured.Address }
		if at := slices.IndexFunc(earlier.Addresses, isPorts); at >= 0 {
			address = earlier.Addresses[at]
		}
	}
	if port.Subnet.IsValid() {
		address = netip.PrefixFrom(configured.Address, port.Subnet.Bits())
	}
	device.Addresses = append(device.Addresses, address)
	if configured.NeverBackup {
		device.NoBackup = "has weight 0"
	}
	// A bridge has frames for its other ports too, and drops those to any address that it has been told to accept.
	if port.IsBridge {
		device.Ban = "is a bridge"
		device.NoBackup = "is a bridge"
	}
}

// hostsOf returns the hosts that a device is to watch. It watches the gateways of the other devices in its subnet too.
func (t *takeovers) hostsOf(device outside.Device, all []outside.Device) (hosts []netip.Addr) {
	isOwn := func(host netip.Addr) bool {
		return slices.ContainsFunc(all, func(other outside.Device) bool {
			return slices.ContainsFunc(other.Addresses, func(own netip.Prefix) bool { return own.Addr() == host })
		})
	}
	if len(t.Watch) > 0 {
		return slices.DeleteFunc(slices.Clone(t.Watch), func(host netip.Addr) bool {
			return !device.Reaches(host) || isOwn(host)
		})
	}
	for _, other := range all {
		if !device.SharesSubnetWith(other) {
			continue
		}
		hosts = append(hosts, t.gateways[other.Index]...)
		// A device that is down has lost its routes.
		for _, earlier := range t.Earlier {
			if earlier.Index == other.Index && other.State != linkstate.PortUp {
				hosts = append(hosts, earlier.Watch...)
			}
		}
	}
	slices.SortFunc(hosts, netip.Addr.Compare)
	hosts = slices.DeleteFunc(slices.Compact(hosts), func(host netip.Addr) bool {
		hasItsVersion := func(own netip.Prefix) bool { return own.Addr().Is4() == host.Is4() }
		return !slices.ContainsFunc(device.Addresses, hasItsVersion)
	})
	return hosts[:min(len(hosts), max(outside.MaxWatched/len(all), 1))]
}

// addChildren adds what others have put in a device's MAC filter. What nicd adds to a device shows on its parent too.
func (d *devices) addChildren(device *outside.Device, filter []outside.MAC, all []outside.Device) {
	var added []outside.MAC
	// These are known even if the undo log is lost.
	for _, other := range all {
		added = append(added, other.TestMAC())
		if other.Cable != device.Cable {
			added = append(added, other.MAC)
		}
	}
	for _, port := range d.ports {
		if port.Cable == device.Cable {
			added = append(added, d.undo.addedMACs(port.Index)...)
		}
	}
	for _, mac := range filter {
		switch {
		case slices.Contains(added, mac) || mac == device.MAC:
		case mac[0]&1 != 0:
			device.Groups = append(device.Groups, mac)
		default:
			device.Children = append(device.Children, mac)
		}
	}
}

// wantedMACs lists what a device must accept to take any other over.
func wantedMACs(backup outside.Device, all []outside.Device) []outside.MAC {
	if backup.IsBridge {
		return nil
	}
	wanted := []outside.MAC{backup.TestMAC()}
	for _, home := range all {
		if home.Cable != backup.Cable && backup.NoBackup == "" {
			wanted = slices.Concat(wanted, home.MACs(), home.Groups)
		}
	}
	return slices.DeleteFunc(wanted, func(mac outside.MAC) bool { return mac == backup.MAC })
}

// setMACFilter adds the wanted addresses that a device lacks, and removes those that nicd added and no longer wants.
func (d *devices) setMACFilter(ifindex int, present, wanted []outside.MAC) (err error) {
	var kept, missing []outside.MAC
	for _, mac := range d.undo.addedMACs(ifindex) {
		if slices.Contains(wanted, mac) {
			kept = append(kept, mac)
		} else {
			err = errors.Join(err, removeMAC(ifindex, mac))
		}
	}
	for _, mac := range wanted {
		if !slices.Contains(present, mac) && !slices.Contains(missing, mac) {
			missing = append(missing, mac)
		}
	}
	var names []string
	for _, mac := range slices.Concat(kept, missing) {
		names = append(names, net.HardwareAddr(mac[:]).String())
	}
	slices.Sort(names)
	// A failed write must not prevent protection. Without the record, cleanup only leaves the addresses behind.
	_ = d.undo.amend(ifindex, func(r *deviceRecord) { r.AddedMACs = slices.Compact(names) })
	for _, mac := range missing {
		if addErr := rtnl.AddToMACFilter(ifindex, mac); addErr != nil && !errors.Is(addErr, unix.EEXIST) {
			return addErr
		}
	}
	return err
}

func removeMAC(ifindex int, mac outside.MAC) error {
	if err := rtnl.RemoveFromMACFilter(ifindex, mac); !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENODEV) {
		return err
	}
	return nil
}

func (l *undoLog) addedMACs(ifindex int) []outside.MAC { return l.Devices[ifindex].addedMACs() }

func (r *deviceRecord) addedMACs() (macs []outside.MAC) {
	if r == nil {
		return nil
	}
	for _, name := range r.AddedMACs {
		if mac, err := net.ParseMAC(name); err == nil && len(mac) == len(outside.MAC{}) {
			macs = append(macs, outside.MAC(mac))
		}
	}
	return macs
}
