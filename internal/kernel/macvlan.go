package kernel

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf/bypass"
	"github.com/nicd/nicd/internal/kernel/routes"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/outside"
)

// A macvlan loses its carrier with its parent, and then drops its frames before any program on the parent sees them.
// A bypass takes them to the parent's egress by another way: a tc filter on the macvlan, and a veth pair out of the
// macvlan's namespace. The names and handles below identify its parts, so nicd keeps no record of it.
const (
	hostEndPrefix = "nicdh"
	podEndPrefix  = "nicdp"
	// The filter's handle says whether the macvlan had a clsact qdisc already.
	handleOnOthersQdisc = 0x6e696370
	handleOnOwnQdisc    = 0x6e696371
	// The filter has the last priority, so that the macvlan's own filters still apply.
	bypassPriority = math.MaxUint16
)

var hostEndName = regexp.MustCompile("^" + hostEndPrefix + "[0-9a-f]{10}$")

// changingBypasses keeps the daemon's own changes apart from those of Cleanup, which it runs as it leaves.
var changingBypasses sync.Mutex

// BypassMacvlans gives a bypass to each macvlan of some parents, and removes every other bypass. It covers the network
// namespaces that the daemon may enter.
func BypassMacvlans(parents []outside.Device) error {
	changingBypasses.Lock()
	defer changingBypasses.Unlock()
	devices, err := rtnl.Devices()
	if err != nil {
		return err
	}
	b := bypasses{parents: parents, unclaimed: map[string]int{}, kernelTypes: btf.NewCache()}
	for _, device := range devices {
		if device.Kind == "veth" && hostEndName.MatchString(device.Name) {
			b.unclaimed[device.Name] = device.Index
		}
	}
	if len(parents) == 0 && len(b.unclaimed) == 0 {
		return nil
	}
	// A namespace that could not be read may have a bypass that is in use.
	if err := eachNamespace(b.reconcile); err != nil {
		return errors.Join(b.failures, err)
	}
	for _, ifindex := range b.unclaimed {
		b.failures = errors.Join(b.failures, removeVeth(ifindex))
	}
	return b.failures
}

// bypasses is the state of one call of BypassMacvlans.
type bypasses struct {
	parents []outside.Device
	// unclaimed has the ifindex of each host end whose macvlan has yet to be found, by its name.
	unclaimed   map[string]int
	kernelTypes *btf.Cache
	failures    error
}

type macvlan struct {
	rtnl.Device
	in namespace
	// filter is the handle of its bypass's filter, or zero.
	filter uint32
}

// reconcile returns an error only if it could not read the namespace.
func (b *bypasses) reconcile(in namespace) error {
	macvlans, err := macvlansIn(in)
	for _, m := range macvlans {
		if updateErr := b.update(m); updateErr != nil && !errors.Is(updateErr, unix.ENODEV) {
			b.failures = errors.Join(b.failures, fmt.Errorf("%s: %w", m.Name, updateErr))
		}
	}
	return err
}

func macvlansIn(in namespace) (found []macvlan, err error) {
	isOwn := func(f rtnl.Filter) bool { return f.Handle == handleOnOthersQdisc || f.Handle == handleOnOwnQdisc }
	err = in.do(func() error {
		devices, err := rtnl.Devices()
		for _, device := range devices {
			if device.Kind != "macvlan" && device.Kind != "macvtap" {
				continue
			}
			filters, err := rtnl.Filters(device.Index, netlink.HANDLE_MIN_EGRESS)
			if err != nil {
				return err
			}
			m := macvlan{Device: device, in: in}
			if at := slices.IndexFunc(filters, isOwn); at >= 0 {
				m.filter = filters[at].Handle
			}
			found = append(found, m)
		}
		return err
	})
	return found, err
}

// update leaves a complete bypass as it is, so that a restart of the daemon loses no frame. A macvlan that its owner
// has turned off gets none.
func (b *bypasses) update(m macvlan) error {
	at := slices.IndexFunc(b.parents, m.isChildOf)
	if at < 0 || m.IsProtoDown || m.Flags&unix.IFF_UP == 0 {
		return b.removeUnlessForeign(m)
	}
	parent := b.parents[at].Index
	suffix := m.vethSuffix()
	hostEnd, hasVeth := b.unclaimed[hostEndPrefix+suffix]
	delete(b.unclaimed, hostEndPrefix+suffix)
	if hasVeth && m.filter != 0 {
		return nil
	}
	err := m.removeFilter()
	if hasVeth {
		err = errors.Join(err, removeVeth(hostEnd))
	}
	if err != nil {
		return err
	}
	return b.add(m, parent)
}

// removeUnlessForeign removes a macvlan's filter if its veth is in this namespace. Any other filter may belong to a
// daemon in another namespace.
func (b *bypasses) removeUnlessForeign(m macvlan) error {
	if _, isOwn := b.unclaimed[hostEndPrefix+m.vethSuffix()]; !isOwn {
		return nil
	}
	return m.removeFilter()
}

func (m macvlan) isChildOf(parent outside.Device) bool {
	return m.ParentIndex() == parent.Index && slices.Contains(parent.Children, m.MAC)
}

func (m macvlan) vethSuffix() string {
	sum := sha256.Sum256(fmt.Append(nil, m.ParentIndex(), m.MAC))
	return fmt.Sprintf("%x", sum[:5])
}

// add attaches the macvlan's filter last, because that filter marks a bypass as complete. It first checks that the
// macvlan can take the filter, so that a lasting failure does not make a new veth pair every second.
func (b *bypasses) add(m macvlan, parent int) error {
	err := m.in.do(func() error {
		_, err := hasClsact(m.Index, m.Name)
		return err
	})
	if err != nil {
		return err
	}
	veth := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: podEndPrefix + m.vethSuffix()}
	veth.Name = hostEndPrefix + m.vethSuffix()
	veth.MTU = m.MTU
	if m.in.IsOpen() {
		veth.PeerNamespace = netlink.NsFd(m.in.NsHandle)
	}
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("add a veth pair: %w", err)
	}
	var podEnd netlink.Link
	err = m.in.do(func() (err error) {
		podEnd, err = netlink.LinkByName(veth.PeerName)
		return err
	})
	if err != nil {
		return err
	}
	programs, err := bypass.Load(podEnd.Attrs().Index, parent, b.kernelTypes)
	if err != nil {
		return err
	}
	defer programs.Close()
	if err := attachBypass(veth.Index, veth.Name, netlink.HANDLE_MIN_INGRESS, programs.ToParent); err != nil {
		return err
	}
	if err := bringUpWithoutAddresses(veth); err != nil {
		return err
	}
	return m.in.do(func() error { return m.divertTo(podEnd, programs.ToVeth) })
}

// divertTo runs in the macvlan's namespace, once the veth's other end is up. The veth then has a carrier from the
// start, and can send at once. The macvlan has lost its neighbours with its carrier, and its requests for them too.
func (m macvlan) divertTo(podEnd netlink.Link, program *ebpf.Program) error {
	if err := bringUpWithoutAddresses(podEnd); err != nil {
		return err
	}
	if err := attachBypass(m.Index, m.Name, netlink.HANDLE_MIN_EGRESS, program); err != nil {
		return err
	}
	return routes.RetryNeighbours(m.Index)
}

// bringUpWithoutAddresses also turns ARP off, so that the stack sends nothing by the device.
func bringUpWithoutAddresses(device netlink.Link) error {
	const addressModeNone = 1
	_ = netlink.LinkSetIP6AddrGenMode(device, addressModeNone) // it fails on a host without IPv6
	return errors.Join(netlink.LinkSetARPOff(device), netlink.LinkSetUp(device))
}

func attachBypass(ifindex int, name string, hook uint32, program *ebpf.Program) error {
	hasQdisc, err := hasClsact(ifindex, name)
	handle := uint32(handleOnOthersQdisc)
	if err == nil && !hasQdisc {
		handle = handleOnOwnQdisc
		err = netlink.QdiscAdd(clsact(ifindex))
	}
	if err != nil {
		return err
	}
	attributes := bypassFilter(ifindex, hook, handle)
	return netlink.FilterAdd(
		&netlink.BpfFilter{FilterAttrs: attributes, Fd: program.FD(), Name: "nicd_bypass", DirectAction: true})
}

func bypassFilter(ifindex int, hook, handle uint32) netlink.FilterAttrs {
	return netlink.FilterAttrs{
		LinkIndex: ifindex, Parent: hook, Handle: handle, Protocol: unix.ETH_P_ALL, Priority: bypassPriority,
	}
}

func (m macvlan) removeFilter() error {
	if m.filter == 0 {
		return nil
	}
	attributes := bypassFilter(m.Index, netlink.HANDLE_MIN_EGRESS, m.filter)
	return m.in.do(func() error {
		err := netlink.FilterDel(&netlink.GenericFilter{FilterAttrs: attributes, FilterType: "bpf"})
		if err != nil || m.filter == handleOnOthersQdisc {
			return err
		}
		return removeUnusedClsact(m.Device)
	})
}

// removeVeth allows for a pair that has gone with its pod.
func removeVeth(ifindex int) error {
	if err := netlink.LinkDel(rtnl.Link(ifindex)); !errors.Is(err, unix.ENODEV) {
		return err
	}
	return nil
}

// hasChildrenElsewhere reports whether a device has a child that is not in this namespace.
func hasChildrenElsewhere(parent outside.Device) bool {
	devices, _ := rtnl.Devices() // after a failure, all children count as elsewhere
	children := slices.Clone(parent.Children)
	for _, device := range devices {
		children = slices.DeleteFunc(children, func(mac outside.MAC) bool { return mac == device.MAC })
	}
	return len(children) > 0
}
