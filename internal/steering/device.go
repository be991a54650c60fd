package steering

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/bpf"
	"github.com/nicd/nicd/internal/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// Sysctls returns the settings that a port lacks, by names such as "ipv4/rp_filter". Flat says that it shares its subnet with another.
//
// Neighbours are kept when the carrier goes, so that packets reach the egress program, which
// redirects them, and do not queue behind an ARP request on the dead wire.
func Sysctls(device string, is4, flat bool) map[string]string {
	// ARP requests on a detour would otherwise give the home address as their sender.
	wanted := map[string]string{"ipv4/arp_evict_nocarrier": "0", "ipv4/arp_announce": "2"}
	if Sysctl(device, "ipv4/rp_filter") == "1" { // strict drops detoured packets; loose lets them in
		wanted["ipv4/rp_filter"] = "2"
	}
	if flat && Sysctl(device, "ipv4/arp_ignore") == "0" { // each port would answer for the other, and its packets go to either
		wanted["ipv4/arp_ignore"] = "1"
	}
	if !is4 {
		wanted = map[string]string{"ipv6/ndisc_evict_nocarrier": "0"}
	}
	// A sysctl that cannot be read is newer than the kernel, or its device has just gone.
	maps.DeleteFunc(wanted, func(name, value string) bool {
		present, _ := readSysctl(device, name)
		return present == "" || present == value
	})
	return wanted
}

// Sysctl returns the value that applies to a device, for settings where that is the higher of its own and that of "all".
func Sysctl(device, name string) string {
	all, _ := readSysctl("all", name)
	own, _ := readSysctl(device, name)
	return max(all, own)
}

// Flat reports whether a port shares its subnet with another device's.
func Flat(port linkstate.Port, ports []linkstate.Port) bool {
	return slices.ContainsFunc(ports, func(other linkstate.Port) bool {
		return other.Index != port.Index && other.Subnet.Overlaps(port.Subnet)
	})
}

func (w *writer) equipDevices() error {
	var errs error
	var kept []int
	w.ledger.notePrograms(w.options.Datapath.IDs())
	for i, port := range w.ports {
		if port.Index != 0 {
			kept, errs = append(kept, port.Index), errors.Join(errs, w.equip(port, w.view.Self.Ports[i].Address.Is4()))
		}
	}
	return errors.Join(errs, w.ledger.releaseExcept(kept))
}

func (w *writer) equip(port linkstate.Port, is4 bool) error {
	var changes map[string]string
	if !w.options.Observe {
		changes = Sysctls(port.Device, is4, Flat(port, w.ports))
	}
	if err := w.ledger.prepare(port.Index, port.Device, changes); err != nil {
		return err
	}
	changed, err := w.options.Datapath.Attach(port.Index, w.ledger.Programs)
	if err != nil {
		return fmt.Errorf("%s: %w", port.Device, err)
	}
	if changed && w.equipped[port.Index] {
		w.damage.Programs++
	}
	w.equipped[port.Index] = true
	return w.shape(port)
}

func sysctlPath(device, name string) string {
	family, key, _ := strings.Cut(name, "/")
	return filepath.Join("/proc/sys/net", family, "conf", device, key)
}

func readSysctl(device, name string) (string, error) {
	content, err := os.ReadFile(sysctlPath(device, name))
	return strings.TrimSpace(string(content)), err
}

func writeSysctl(device, name, value string) error {
	return os.WriteFile(sysctlPath(device, name), []byte(value), 0)
}

// prepare gives a port's device its sysctls and any clsact qdisc that it needs.
func (l *ledger) prepare(ifindex int, device string, changes map[string]string) (err error) {
	before := map[string]string{}
	for name := range changes {
		before[name], _ = readSysctl(device, name)
	}
	hasHooks := !bpf.NeedsClsact()
	if !hasHooks {
		if hasHooks, err = hasClsact(ifindex, device); err != nil {
			return err
		}
	}
	if err := l.amend(ifindex, func(record *deviceRecord) {
		record.MadeClsact = record.MadeClsact || !hasHooks
		for name := range changes {
			record.Sysctls[name] = before[name]
		}
	}); err != nil {
		return fmt.Errorf("record the changes to %s: %w", device, err)
	}

	for name, value := range changes {
		err = errors.Join(err, writeSysctl(device, name, value))
	}
	if !hasHooks {
		if addErr := netlink.QdiscAdd(clsact(ifindex)); addErr != nil && !errors.Is(addErr, unix.EEXIST) {
			err = errors.Join(err, fmt.Errorf("add a clsact qdisc to %s: %w", device, addErr))
		}
	}
	return err
}

func clsact(ifindex int) netlink.Qdisc {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: ifindex, Parent: netlink.HANDLE_CLSACT, Handle: netlink.MakeHandle(0xffff, 0)}}
}

func hasClsact(ifindex int, device string) (bool, error) {
	qdiscs, err := rtnl.Whole(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(rtnl.Link(ifindex)) })
	if err != nil {
		return false, fmt.Errorf("list the qdiscs of %s: %w", device, err)
	}
	at := slices.IndexFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Attrs().Parent == netlink.HANDLE_CLSACT })
	if at >= 0 && qdiscs[at].Type() != "clsact" {
		return false, fmt.Errorf("%s has an ingress qdisc, which has no egress hook: replace it with clsact", device)
	}
	return at >= 0, nil
}

// releaseExcept puts every recorded device but the given ones back as it was found.
func (l *ledger) releaseExcept(kept []int) error {
	var errs error
	for ifindex, record := range l.Devices {
		if slices.Contains(kept, ifindex) {
			continue
		}
		if err := record.undo(ifindex, l.Programs); err != nil {
			errs = errors.Join(errs, err)
			continue
		}
		delete(l.Devices, ifindex)
		errs = errors.Join(errs, l.save())
	}
	return errs
}

func (r *deviceRecord) undo(ifindex int, programs []uint32) error {
	devices, err := rtnl.Devices()
	device, exists := devices[ifindex]
	if err != nil || !exists || r == nil {
		return err
	}
	if _, err := bpf.Detach(ifindex, programs); err != nil {
		return err
	}
	for name, value := range r.Sysctls {
		err = errors.Join(err, writeSysctl(device.Name, name, value))
	}
	if r.Qdisc != nil {
		err = errors.Join(err, r.Qdisc.Restore(device.Name, ifindex))
	}
	if r.MadeClsact {
		err = errors.Join(err, removeUnusedClsact(device))
	}
	return err
}

// removeUnusedClsact leaves the qdisc if somebody else has put a filter on it since.
func removeUnusedClsact(device rtnl.Device) error {
	if present, err := hasClsact(device.Index, device.Name); err != nil || !present {
		return err
	}
	for _, hook := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
		// The library's FilterList leaves out the kinds of filter that it does not know.
		filters, err := rtnl.Dump(unix.RTM_GETTFILTER, &nl.TcMsg{Ifindex: int32(device.Index), Parent: hook})
		if err != nil || len(filters) > 0 {
			return err
		}
	}
	return netlink.QdiscDel(clsact(device.Index))
}
