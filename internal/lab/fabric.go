package lab

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// A Topology is how the ports are joined.
type Topology int

// The topologies.
const (
	// Switched has a bridge and a subnet for each rail.
	Switched Topology = iota
	// Flat has one bridge and one subnet for all ports.
	Flat
	// Routed has a subnet for each port, behind a router that filters IPv4 by source. A port has a route to its own
	// rail.
	Routed
	// Meshed is Routed with a source rule and a default route for each port besides, so that any port reaches any.
	Meshed
)

func (l *Lab) addressOf(node, rail int) string {
	formats := map[Topology][2]string{
		Switched: {"10.%[1]d.0.%[2]d/16", "fd00:%[1]d::%[2]d/64"},
		Flat:     {"10.0.%[1]d.%[2]d/16", "fd00::%[1]d:%[2]d/64"},
		Routed:   {"10.%[1]d.%[2]d.2/24", "fd00:%[1]d:%[2]d::2/64"},
	}[min(l.Topology, Routed)]
	if l.IPv6 {
		return fmt.Sprintf(formats[1], rail, node+1)
	}
	return fmt.Sprintf(formats[0], rail, node+1)
}

func (l *Lab) bridgeName(rail int) string {
	if l.Topology == Flat {
		rail = 0
	}
	return fmt.Sprintf("rail%d", rail)
}

func (l *Lab) buildFabric() (err error) {
	if l.Topology >= Routed {
		for key, value := range map[string]string{
			"ipv4/conf/all/forwarding": "1", "ipv4/conf/all/rp_filter": "1",
			"ipv6/conf/all/forwarding": "1", "ipv6/conf/all/keep_addr_on_down": "1",
			"ipv6/conf/default/accept_dad": "0",
		} {
			err = errors.Join(err, l.Fabric.Sysctl(key, value))
		}
		return err
	}
	// A switch has no firewall, and a bridge's would run on the sender's CPU. The keys exist only with br_netfilter.
	_ = l.Fabric.Sysctl("bridge/bridge-nf-call-iptables", "0")
	_ = l.Fabric.Sysctl("bridge/bridge-nf-call-ip6tables", "0")
	return l.Fabric.Do(func() error {
		for rail := 0; rail < l.Rails && (rail == 0 || l.Topology == Switched); rail++ {
			bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
			bridge.Name = l.bridgeName(rail)
			err = errors.Join(err, netlink.LinkAdd(bridge), netlink.LinkSetUp(bridge))
		}
		return err
	})
}

// connect joins the far end of the port's cable to the fabric.
func (p *Port) connect(cable netlink.Link) error {
	if lab := p.Node.lab; lab.Topology < Routed {
		bridge, err := netlink.LinkByName(lab.bridgeName(p.Rail))
		if err != nil {
			return err
		}
		return netlink.LinkSetMaster(cable, bridge)
	}
	gateway := netip.PrefixFrom(p.Address.Prev(), p.prefix.Bits())
	return netlink.AddrAdd(cable, &netlink.Addr{IPNet: rtnl.IPNet(gateway), Flags: unix.IFA_F_NODAD})
}

// addRoutes gives the NIC its routes by the router, if the lab has one.
func (p *Port) addRoutes(link netlink.Link) error {
	topology := p.Node.lab.Topology
	if topology < Routed {
		return nil
	}
	route := func(bits, table int) error {
		to, _ := p.Address.Prefix(bits)
		return netlink.RouteReplace(&netlink.Route{
			LinkIndex: link.Attrs().Index, Dst: rtnl.IPNet(to), Gw: p.Address.Prev().AsSlice(), Table: table,
		})
	}
	err := route(map[bool]int{true: 16, false: 32}[p.Address.Is4()], unix.RT_TABLE_MAIN)
	if topology == Routed {
		return err
	}
	rule := netlink.NewRule()
	rule.Priority = 1000 + p.Rail
	rule.Table = 100 + p.Rail
	rule.Src = rtnl.IPNet(netip.PrefixFrom(p.Address, p.Address.BitLen()))
	if ruleErr := netlink.RuleAdd(rule); !errors.Is(ruleErr, unix.EEXIST) {
		err = errors.Join(err, ruleErr)
	}
	return errors.Join(err, route(0, rule.Table))
}

// RouteBehind has the router of a routed lab send a prefix to the port. The route outlasts Cut and Remove.
func (p *Port) RouteBehind(prefix netip.Prefix) error {
	p.behind = append(p.behind, prefix)
	return p.Node.lab.Fabric.Do(p.addRouterRoutes)
}

func (p *Port) addRouterRoutes() (err error) {
	for _, prefix := range p.behind {
		err = errors.Join(err, netlink.RouteReplace(&netlink.Route{Dst: rtnl.IPNet(prefix), Gw: p.Address.AsSlice()}))
	}
	return err
}
