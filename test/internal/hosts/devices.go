package hosts

import (
	"errors"

	"github.com/vishvananda/netlink"

	"github.com/nicd/nicd/internal/lab"
)

// Macvlan gives each eth0 a child with a subnet of its own, which nicd is not told of. It needs a switched fabric.
var Macvlan = Setup{Name: "macvlan", build: addMacvlan}

// ListedMacvlan also lists the child as a port on a rail of its own, with eth1 as its backup and its parent's.
var ListedMacvlan = Setup{Name: "macvlan listed as a port", build: func(s *Site) {
	addMacvlan(s)
	s.onBoth(func(own, _ side) {
		child := own.NewPort(childNetwork, "child", s.address(childNetwork, 0, own.number).String())
		child.Keys = `backup = ["eth1"]`
		own.Ports[0].Keys = child.Keys
		own.Ports = append(own.Ports, child)
	})
	s.addFlow(betweenHomes("between the parents", s.a, s.b), s.b.home(), firstOpenPort)
}}

func addMacvlan(s *Site) {
	s.onBoth(func(own, _ side) {
		s.sysctl(own.Node, "ipv4/conf/all/arp_ignore", "1") // or the parent would answer for the child
		s.run(own, "ip link add child link eth0 type macvlan mode bridge")
		s.addAddress(own.Node, "child", s.address(childNetwork, 0, own.number))
	})
	flow := betweenHomes("between the children", s.a, s.b)
	flow.Source = s.address(childNetwork, 0, s.a.number).Addr()
	flow.Device = "child"
	s.addFlow(flow, s.address(childNetwork, 0, s.b.number).Addr(), firstOpenPort)
}

// WireLike has the fabric segment and checksum in software, so that the nodes verify checksums and merge segments
// as they would behind a real NIC. It needs ethtool.
var WireLike = Setup{Name: "wire-like fabric", build: func(s *Site) {
	s.onEveryPort(func(port *lab.Port) {
		s.run(s.lab.Fabric, "ethtool -K %s tx off tso off gso off", port.SwitchPort())
		s.run(port.Node, "ethtool -K %s gro on", port.Device)
	})
}}

// NoOffloads has the nodes segment and checksum in software too, and merge nothing. It needs ethtool.
var NoOffloads = Setup{Name: "no offloads", build: func(s *Site) {
	s.onEveryPort(func(port *lab.Port) {
		s.run(port.Node, "ethtool -K %s rx off tx off tso off gso off gro off", port.Device)
	})
}}

// BigTCP lets TCP hand packets of 192 KiB to every port. For IPv4 that takes Linux 6.3.
var BigTCP = Setup{Name: "BIG TCP", build: func(s *Site) {
	enlarge := func(in *lab.Namespace, device string) error {
		return in.Do(func() error {
			const size = 196608
			link, err := netlink.LinkByName(device)
			if err != nil {
				return err
			}
			return errors.Join(
				netlink.LinkSetGSOMaxSize(link, size), netlink.LinkSetGSOIPv4MaxSize(link, size),
				netlink.LinkSetGROMaxSize(link, size), netlink.LinkSetGROIPv4MaxSize(link, size),
			)
		})
	}
	s.onEveryPort(func(port *lab.Port) {
		s.do(func() error { return enlarge(port.Node.Namespace, port.Device) })
		s.do(func() error { return enlarge(s.lab.Fabric, port.SwitchPort()) })
	})
}}

func (s *Site) onEveryPort(configure func(*lab.Port)) {
	s.onBoth(func(own, _ side) {
		for _, port := range own.Ports[:s.lab.Rails] {
			configure(port)
		}
	})
}
