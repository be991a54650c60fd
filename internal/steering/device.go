package steering

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/rtnl"
)

// wantedSysctls returns the settings that a port needs, by names such as "ipv4/rp_filter".
//
// Neighbours are kept when the carrier goes, so that packets reach the egress program, which
// redirects them, and do not queue behind an ARP request on the dead wire.
func wantedSysctls(device string, is4 bool) map[string]string {
	if !is4 {
		return map[string]string{"ipv6/ndisc_evict_nocarrier": "0"}
	}
	// ARP requests on a detour would otherwise give the home address as their sender.
	wanted := map[string]string{"ipv4/arp_evict_nocarrier": "0", "ipv4/arp_announce": "2"}
	// The higher of the two values applies. Strict (1) drops detoured packets; loose (2) lets them in.
	all, _ := readSysctl("all", "ipv4/rp_filter")
	own, _ := readSysctl(device, "ipv4/rp_filter")
	if max(all, own) == "1" {
		wanted["ipv4/rp_filter"] = "2"
	}
	return wanted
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

// prepare gives a port's device its sysctls and its clsact qdisc.
func (l *ledger) prepare(ifindex int, device string, is4 bool) error {
	changes, before := wantedSysctls(device, is4), map[string]string{}
	for name, value := range changes {
		// A sysctl that cannot be read is newer than the kernel, or its device has just gone.
		if before[name], _ = readSysctl(device, name); before[name] == "" || before[name] == value {
			delete(changes, name)
		}
	}
	hasClsact, err := hasClsact(ifindex, device)
	if err != nil {
		return err
	}
	if err := l.amend(ifindex, func(record *deviceRecord) {
		record.MadeClsact = record.MadeClsact || !hasClsact
		for name := range changes {
			record.Sysctls[name] = before[name]
		}
	}); err != nil {
		return fmt.Errorf("record the changes to %s: %w", device, err)
	}

	for name, value := range changes {
		err = errors.Join(err, writeSysctl(device, name, value))
	}
	if !hasClsact {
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
		if err := record.undo(ifindex); err != nil {
			errs = errors.Join(errs, err)
			continue
		}
		delete(l.Devices, ifindex)
		errs = errors.Join(errs, l.save())
	}
	return errs
}

func (r *deviceRecord) undo(ifindex int) error {
	devices, err := rtnl.Devices()
	device, exists := devices[ifindex]
	if err != nil || !exists || r == nil {
		return err
	}
	if _, err := bpf.Detach(ifindex); err != nil {
		return err
	}
	for name, value := range r.Sysctls {
		err = errors.Join(err, writeSysctl(device.Name, name, value))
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
