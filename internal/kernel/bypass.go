package kernel

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/cilium/ebpf/btf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/bpf/bypass"
	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// A macvlan loses its carrier with its parent, and then drops its frames before any program on the parent sees them.
// A bypass takes them to the parent's egress by another way: a program on the macvlan, and a veth pair out of the
// macvlan's namespace. It is made in advance, and acts without the daemon. Its parts are known by their names, so nicd
// keeps no record of it.
const (
	hostEndPrefix = "nicdh"
	podEndPrefix  = "nicdp"
)

var hostEndName = regexp.MustCompile("^" + hostEndPrefix + "[0-9a-f]{10}$")

// setBypasses gives a bypass to each macvlan of some parents, and removes every other bypass. A macvlan that is one of
// the ports needs none. setBypasses returns the children in all the namespaces that the daemon may enter.
func setBypasses(ctx context.Context, parents, ports []int) ([]child, error) {
	devices, err := rtnl.Devices()
	if err != nil {
		return nil, err
	}
	b := bypasses{parents: parents, ports: ports, unclaimed: map[string]rtnl.Device{}, kernelTypes: btf.NewCache()}
	for _, device := range devices {
		if device.Kind == "veth" && hostEndName.MatchString(device.Name) {
			b.unclaimed[device.Name] = device
		}
	}
	if len(parents) == 0 && len(b.unclaimed) == 0 {
		return nil, nil
	}
	err = eachNamespace(ctx, b.reconcile)
	// A bypass in a namespace that was not reached may be in use, unless none is wanted.
	if len(parents) == 0 && ctx.Err() == nil {
		for name := range b.unclaimed {
			err = errors.Join(err, b.removeVeth(name))
		}
	}
	return b.children, err
}

// unlessGone allows for a device that has gone with its pod.
func unlessGone(err error) error {
	if errors.Is(err, unix.ENODEV) {
		return nil
	}
	return err
}

func (c child) vethSuffix() string {
	sum := sha256.Sum256(fmt.Append(nil, c.in.inode, c.Index))
	return fmt.Sprintf("%x", sum[:5])
}

// bypasses is the state of one call of setBypasses.
type bypasses struct {
	parents, ports []int
	// unclaimed has the host ends whose macvlans have yet to be found, by name.
	unclaimed   map[string]rtnl.Device
	kernelTypes *btf.Cache
	children    []child
}

func (b *bypasses) reconcile(in namespace) error {
	var devices map[int]rtnl.Device
	err := in.do(func() (err error) {
		devices, err = rtnl.Devices()
		return err
	})
	if err != nil {
		return err
	}
	children, err := childrenAmong(devices, in)
	if err != nil {
		return err
	}
	for _, c := range children {
		if b.wants(c) {
			c.obstacle = cmp.Or(unlessGone(b.cover(c)), c.checkUpperDevices(devices))
		} else if c.isMacvlan() {
			err = errors.Join(err, unlessGone(c.removeAnyProgram()))
		}
		b.children = append(b.children, c)
	}
	for _, device := range devices {
		if suffix, isPodEnd := strings.CutPrefix(device.Name, podEndPrefix); isPodEnd {
			err = errors.Join(err, b.removeVeth(hostEndPrefix+suffix))
		}
	}
	return err
}

func (b *bypasses) wants(c child) bool {
	isPort := !c.in.IsOpen() && slices.Contains(b.ports, c.Index)
	return slices.Contains(b.parents, c.parent) && c.Flags&unix.IFF_UP != 0 && c.Kind != "vlan" && !isPort
}

// removeVeth removes a pair by its host end, if no macvlan has claimed that.
func (b *bypasses) removeVeth(name string) error {
	hostEnd, isUnclaimed := b.unclaimed[name]
	if !isUnclaimed {
		return nil
	}
	delete(b.unclaimed, name)
	return unlessGone(netlink.LinkDel(rtnl.Link(hostEnd.Index)))
}

// cover gives a child a bypass, and returns what would still stop the child with its parent's carrier. It leaves a
// complete bypass as it is, so that a restart of the daemon loses no frame.
func (b *bypasses) cover(c child) error {
	if !c.isMacvlan() {
		return errors.New("only a macvlan can have a bypass")
	}
	egress, err := c.readEgress()
	if egress.hasOthers {
		return errors.Join(errors.New("a bypass would skip its tc egress filters or programs"), c.removeProgram(egress))
	}
	hostEnd, hasVeth := b.unclaimed[hostEndPrefix+c.vethSuffix()]
	delete(b.unclaimed, hostEnd.Name)
	if err != nil {
		return err
	}
	if !egress.hasBypass() || hostEnd.Flags&unix.IFF_LOWER_UP == 0 {
		if err := b.complete(c, egress, hasVeth); err != nil {
			return fmt.Errorf("cannot make its bypass: %w", err)
		}
	}
	return c.in.do(func() error { return checkRoutesOutlastCarrier(c.Name) })
}

// complete attaches the macvlan's program last, because that program marks a bypass as complete.
func (b *bypasses) complete(c child, egress macvlanEgress, hasVeth bool) error {
	err := c.removeProgram(egress)
	if err == nil && !hasVeth {
		err = c.addVeth()
	}
	if err != nil {
		return err
	}
	hostEnd, err := netlink.LinkByName(hostEndPrefix + c.vethSuffix())
	if err != nil {
		return err
	}
	podEnd := hostEnd.Attrs().ParentIndex
	programs, err := bypass.Load(podEnd, c.parent, b.kernelTypes)
	if err != nil {
		return err
	}
	defer programs.Close()
	if err := addBypassFilter(hostEnd.Attrs().Index, netlink.HANDLE_MIN_INGRESS, programs.ToParent); err != nil {
		return err
	}
	if err := bringUpWithoutAddresses(hostEnd); err != nil {
		return err
	}
	return c.in.do(func() error {
		if err := bringUpWithoutAddresses(rtnl.Link(podEnd)); err != nil {
			return err
		}
		return attachToMacvlan(c.Index, programs)
	})
}

// addVeth gives the pair the largest MTU, so that it need not follow the macvlan's.
func (c child) addVeth() error {
	veth := &netlink.Veth{LinkAttrs: netlink.NewLinkAttrs(), PeerName: podEndPrefix + c.vethSuffix()}
	veth.Name = hostEndPrefix + c.vethSuffix()
	veth.MTU = math.MaxUint16
	if c.in.IsOpen() {
		veth.PeerNamespace = netlink.NsFd(c.in.NsHandle)
	}
	return netlink.LinkAdd(veth)
}

// bringUpWithoutAddresses also turns ARP off, so that the stack has no use for the device.
func bringUpWithoutAddresses(device netlink.Link) error {
	const addressModeNone = 1
	_ = netlink.LinkSetIP6AddrGenMode(device, addressModeNone) // it fails on a host without IPv6
	return errors.Join(netlink.LinkSetARPOff(device), netlink.LinkSetUp(device))
}
