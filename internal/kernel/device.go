package kernel

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/linkstate"
)

// devices gives each port's device its programs and qdiscs.
type devices struct {
	view     *cluster.View
	ports    []linkstate.Port
	datapath *bpf.Datapath
	share    qos.Settings
	undo     *undoLog
	observes bool
	// reportBan is Options.DetourBan.
	reportBan func(port int, reason string)
	// bans has the last reason that each port was reported with.
	bans      map[int]string
	takeovers takeovers

	// attached marks the devices that have had the programs. reattached counts the times that a device needed the
	// programs again.
	attached   map[int]bool
	reattached int
}

func (d *devices) configure() (err error) {
	var kept []int
	d.undo.notePrograms(d.datapath.IDs())
	if d.usesLoopback() {
		kept = append(kept, bpf.Loopback)
		err = d.configureLoopback()
	}
	for i, port := range d.ports {
		if port.Index == 0 {
			continue
		}
		kept = append(kept, port.Index)
		d.datapath.SetFiltersByRoute(i, filtersByRoute(port.Device))
		err = errors.Join(err, d.configureDevice(port))
	}
	return errors.Join(err, d.undo.releaseExcept(kept), d.prepareTakeovers())
}

// resync renews the detour bans and calls configure. Call it when filters or IPsec policies may have changed.
func (d *devices) resync() error { return errors.Join(d.banDetours(), d.configure()) }

func (d *devices) configureDevice(port linkstate.Port) error {
	if err := d.addHooks(port); err != nil {
		return err
	}
	changed, err := d.datapath.Attach(port.Index, d.undo.Programs)
	if err != nil {
		return fmt.Errorf("%s: %w", port.Device, err)
	}
	if changed && d.attached[port.Index] {
		d.reattached++
	}
	d.attached[port.Index] = true
	return d.shape(port)
}

// addHooks records a device in the undo log, and gives the device a clsact qdisc if it needs one.
func (d *devices) addHooks(port linkstate.Port) (err error) {
	hasHooks := !bpf.NeedsClsact()
	if !hasHooks {
		hasHooks, err = hasClsact(port.Index, port.Device)
	}
	if err != nil {
		return err
	}
	// A failed write must not prevent protection. Without the record, cleanup only leaves an empty qdisc behind.
	_ = d.undo.amend(port.Index, func(r *deviceRecord) { r.MadeClsact = r.MadeClsact || !hasHooks })
	if hasHooks {
		return nil
	}
	if err := netlink.QdiscAdd(clsact(port.Index)); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add a clsact qdisc to %s: %w", port.Device, err)
	}
	return nil
}

func (d *devices) restoreSysctls() error {
	for _, port := range d.ports {
		record := d.undo.Devices[port.Index]
		if record == nil || len(record.Sysctls) == 0 {
			continue
		}
		if err := record.restoreSysctls(port.Device); err != nil {
			return err
		}
		_ = d.undo.amend(port.Index, func(r *deviceRecord) { clear(r.Sysctls) }) // at worst they are restored twice
	}
	return nil
}

func clsact(ifindex int) netlink.Qdisc {
	return &netlink.Clsact{
		QdiscAttrs: netlink.QdiscAttrs{
			LinkIndex: ifindex,
			Parent:    netlink.HANDLE_CLSACT,
			Handle:    netlink.MakeHandle(0xffff, 0),
		},
	}
}

var errIngressQdisc = errors.New("has an ingress qdisc, which has no egress hook: replace it with clsact")

func hasClsact(ifindex int, device string) (bool, error) {
	qdiscs, err := rtnl.Whole(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(rtnl.Link(ifindex)) })
	if err != nil {
		return false, fmt.Errorf("list the qdiscs of %s: %w", device, err)
	}
	at := slices.IndexFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Attrs().Parent == netlink.HANDLE_CLSACT })
	if at >= 0 && qdiscs[at].Type() != "clsact" {
		return false, fmt.Errorf("%s %w", device, errIngressQdisc)
	}
	return at >= 0, nil
}

// releaseExcept restores every recorded device, except the given ones, to how it was found.
func (l *undoLog) releaseExcept(kept []int) error {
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
		l.unsaved = l.save() != nil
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
	err = r.restoreSysctls(device.Name)
	for _, mac := range r.addedMACs() {
		err = errors.Join(err, removeMAC(ifindex, mac))
	}
	if r.Qdisc != nil {
		err = errors.Join(err, r.Qdisc.Restore(device.Name, ifindex))
	}
	if r.MadeClsact {
		err = errors.Join(err, removeUnusedClsact(device))
	}
	return err
}

// removeUnusedClsact removes a device's clsact qdisc, unless another program has put a filter on it.
func removeUnusedClsact(device rtnl.Device) error {
	if present, err := hasClsact(device.Index, device.Name); err != nil || !present {
		return err
	}
	for _, hook := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
		filters, err := rtnl.Filters(device.Index, hook)
		if err != nil || len(filters) > 0 {
			return err
		}
	}
	return netlink.QdiscDel(clsact(device.Index))
}
