package lab

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// A Port is a node's NIC, its cable, and the switch port at the other end.
type Port struct {
	Node    *Node
	Rail    int
	Device  string
	Address netip.Addr
	// Keys are added to the port's entry in the configuration, such as "weight = 3".
	Keys string

	prefix netip.Prefix
	behind []netip.Prefix // what the router sends to the port, besides its subnet
	loss   *ebpf.Map      // what the switch drops, once it has been told to drop anything
}

// NewPort describes a NIC, by an address with its prefix length. NewPort neither installs the NIC nor adds it to the
// configuration.
func (n *Node) NewPort(rail int, device, address string) *Port {
	prefix := netip.MustParsePrefix(address)
	return &Port{Node: n, Rail: rail, Device: device, Address: prefix.Addr(), prefix: prefix}
}

func (p *Port) String() string { return p.Node.Name + "/" + p.Device }

// Prefix is the port's address with the length of its subnet.
func (p *Port) Prefix() netip.Prefix { return p.prefix }

// SwitchPort is the name, in the lab's Fabric, of the cable's other end.
func (p *Port) SwitchPort() string { return p.Node.Name + "-" + p.Device }

// Install creates the NIC, with a new MAC address, and cables it to its rail.
func (p *Port) Install() error {
	lab := p.Node.lab
	p.loss = nil
	// The kernel reports a carrier event at once only if the two ends' indexes differ.
	lab.lastIndex += 2
	index, switchIndex := lab.lastIndex+100, lab.lastIndex+101
	if lab.LateCarrier {
		switchIndex = index
	}
	err := lab.Fabric.Do(func() error {
		if err := addVeth(p.SwitchPort(), switchIndex, p.Device, index, p.Node.Namespace); err != nil {
			return err
		}
		cable := rtnl.Link(switchIndex)
		return errors.Join(p.connect(cable), netlink.LinkSetUp(cable), p.addRouterRoutes())
	})
	if err == nil {
		err = p.SetUp()
	}
	if err != nil {
		return fmt.Errorf("install %s: %w", p, err)
	}
	return nil
}

// AddQueues gives each NIC a queue, so that it loses frames as a wire does. A bare veth tells the sender of a frame
// that its far end has refused, after which TCP waits 200 ms.
func (l *Lab) AddQueues() (err error) {
	for _, node := range l.Nodes {
		for _, port := range node.Ports {
			err = errors.Join(err, port.withLink(addQueue))
		}
	}
	return err
}

func addQueue(link netlink.Link) error {
	root := netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Parent: netlink.HANDLE_ROOT}
	return netlink.QdiscAdd(&netlink.GenericQdisc{QdiscAttrs: root, QdiscType: "pfifo_fast"})
}

// addVeth builds its own request, because the netlink package cannot set the index of the far end.
func addVeth(name string, index int, peerName string, peerIndex int, peerNamespace *Namespace) error {
	header, peerHeader := nl.NewIfInfomsg(unix.AF_UNSPEC), nl.NewIfInfomsg(unix.AF_UNSPEC)
	header.Index, peerHeader.Index = int32(index), int32(peerIndex)
	info := nl.NewRtAttr(unix.IFLA_LINKINFO, nil)
	info.AddRtAttr(nl.IFLA_INFO_KIND, nl.NonZeroTerminated("veth"))
	peer := info.AddRtAttr(nl.IFLA_INFO_DATA, nil).AddRtAttr(nl.VETH_INFO_PEER, nil)
	peer.AddChild(peerHeader)
	peer.AddRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(peerName))
	peer.AddRtAttr(unix.IFLA_NET_NS_FD, nl.Uint32Attr(uint32(peerNamespace.handle)))

	request := nl.NewNetlinkRequest(unix.RTM_NEWLINK, unix.NLM_F_CREATE|unix.NLM_F_EXCL|unix.NLM_F_ACK)
	request.Data = []nl.NetlinkRequestData{header, nl.NewRtAttr(unix.IFLA_IFNAME, nl.ZeroTerminated(name)), info}
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// Remove deletes the NIC, as unloading its driver would.
func (p *Port) Remove() error { return p.withLink(netlink.LinkDel) }

// Cut pulls the cable: the NIC loses its carrier.
func (p *Port) Cut() error {
	return p.Node.lab.Fabric.Do(func() error { return setUp(p.SwitchPort(), false) })
}

// Plug puts the cable back.
func (p *Port) Plug() error {
	return p.Node.lab.Fabric.Do(func() error { return errors.Join(setUp(p.SwitchPort(), true), p.addRouterRoutes()) })
}

// SpendCarrierEvent has the kernel report a carrier change on a spare device of the node.
// In a lab with LateCarrier, the kernel then holds the next carrier event back for up to a second.
func (n *Node) SpendCarrierEvent() error {
	const index = 99
	return n.lab.Fabric.Do(func() error {
		spare := n.Name + "-spare"
		return errors.Join(
			addVeth(spare, index, "spare", index, n.Namespace), setUp(spare, true),
			n.Do(func() error { return setUp("spare", true) }), setUp(spare, false),
		)
	})
}

// SetDown downs the NIC, as an administrator would.
func (p *Port) SetDown() error { return p.withLink(netlink.LinkSetDown) }

// SetUp brings the NIC up with its address, as a network manager would.
func (p *Port) SetUp() error {
	return p.withLink(func(link netlink.Link) error {
		address := &netlink.Addr{IPNet: rtnl.IPNet(p.prefix), Flags: unix.IFA_F_NODAD}
		return errors.Join(netlink.LinkSetUp(link), netlink.AddrReplace(link, address), p.addRoutes(link))
	})
}

// Sent counts the packets that the NIC has sent.
func (p *Port) Sent() (packets uint64, err error) {
	err = p.withLink(func(link netlink.Link) error {
		packets = link.Attrs().Statistics.TxPackets
		return nil
	})
	return packets, err
}

// Attributes returns what the kernel says of the NIC, such as its MAC address and its counters.
func (p *Port) Attributes() (attributes netlink.LinkAttrs, err error) {
	err = p.withLink(func(link netlink.Link) error {
		attributes = *link.Attrs()
		return nil
	})
	return attributes, err
}

func (p *Port) withLink(work func(netlink.Link) error) error {
	return p.Node.Do(func() error {
		link, err := netlink.LinkByName(p.Device)
		if err != nil {
			return err
		}
		return work(link)
	})
}
