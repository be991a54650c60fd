// Package hosts sets up a lab's first two nodes as people run their machines, with firewalls, NAT, containers and
// tunnels, and sends traffic that shows how each host's stack saw it. The tests and the benchmark share it.
//
// Every set-up needs ip, nft and sysctl. One that needs more says so.
package hosts

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/nicd/nicd/internal/lab"
)

// A Setup is one way to configure the hosts. Different set-ups can be applied to the same lab.
type Setup struct {
	Name string
	// AfterStart marks a set-up that is meant to be applied while the daemons run.
	AfterStart bool

	build func(*Site)
}

// A Site is a lab's first two nodes, and the flows that the set-ups so far have given them.
type Site struct {
	// Flows are in the order of the set-ups. Each set-up's most typical flow comes first.
	Flows []Flow

	lab  *lab.Lab
	ctx  context.Context
	a, b side
	// prefixes are those that the configuration lists for each port, in quotes.
	prefixes map[*lab.Port][]string
	// err is the first failure. Later steps then do nothing.
	err error
}

// A side is one of the two nodes. Its number, 1 or 2, goes into the addresses that the set-ups give it.
type side struct {
	*lab.Node
	number int
}

func (s side) home() netip.Addr { return s.Ports[0].Address }

// New prepares a lab for set-ups. On a flat fabric each port speaks ARP only for its own addresses,
// because the device that a packet arrives by would otherwise be a matter of chance.
func New(ctx context.Context, l *lab.Lab) *Site {
	s := &Site{lab: l, ctx: ctx, a: side{l.Nodes[0], 1}, b: side{l.Nodes[1], 2}, prefixes: map[*lab.Port][]string{}}
	s.onBoth(func(own, _ side) {
		s.sysctl(own.Node, "ipv6/conf/default/accept_dad", "0")
		if l.Topology == lab.Flat {
			s.sysctl(own.Node, "ipv4/conf/all/arp_ignore", "1")
			s.sysctl(own.Node, "ipv4/conf/all/arp_announce", "2")
		}
	})
	return s
}

// Apply carries out set-ups, and rewrites the lab's configuration, to which some of them add.
func (s *Site) Apply(setups ...Setup) error {
	for _, setup := range setups {
		setup.build(s)
		if s.err != nil {
			return fmt.Errorf("set up %s: %w", setup.Name, s.err)
		}
	}
	return s.lab.WriteConfig(s.lab.Config())
}

// Protect applies set-ups and starts the daemons, in the order that the set-ups ask for.
func (s *Site) Protect(setups ...Setup) error {
	var early, late []Setup
	for _, setup := range setups {
		if setup.AfterStart {
			late = append(late, setup)
		} else {
			early = append(early, setup)
		}
	}
	if err := s.Apply(early...); err != nil {
		return err
	}
	if err := s.lab.Protect(s.ctx); err != nil {
		return err
	}
	return s.Apply(late...)
}

func (s *Site) onBoth(configure func(own, peer side)) {
	configure(s.a, s.b)
	configure(s.b, s.a)
}

func (s *Site) do(step func() error) {
	if s.err == nil {
		s.err = step()
	}
}

// A shell is a node, a container or the fabric.
type shell interface {
	Shell(ctx context.Context, script string) (string, error)
}

// run runs a script in which ip works on the lab's IP version.
func (s *Site) run(in shell, format string, args ...any) (output string) {
	s.do(func() (err error) {
		preamble := fmt.Sprintf("ip() { command ip %s \"$@\"; }\n", s.byVersion("-4", "-6"))
		output, err = in.Shell(s.ctx, preamble+fmt.Sprintf(format, args...))
		return err
	})
	return output
}

func (s *Site) sysctl(node *lab.Node, key, value string) {
	s.do(func() error { return node.Sysctl(key, value) })
}

// addHost makes an empty namespace, for a container or another machine.
func (s *Site) addHost(name string) *lab.Node {
	host, err := s.lab.AddHost(name)
	if err != nil {
		s.do(func() error { return err })
		return s.a.Node // no later step runs
	}
	s.sysctl(host, "ipv6/conf/default/accept_dad", "0")
	return host
}

func (s *Site) byVersion(ipv4, ipv6 string) string {
	if s.lab.IPv6 {
		return ipv6
	}
	return ipv4
}

// address returns 10.NETWORK.SUBNET.HOST/24, or its like in IPv6. The lab's rails are the networks below 32.
func (s *Site) address(network, subnet, host int) netip.Prefix {
	return netip.MustParsePrefix(fmt.Sprintf(s.byVersion("10.%d.%d.%d/24", "fd00:%d:%d::%d/64"), network, subnet, host))
}

// The networks of the set-ups.
const (
	bridgeNetwork = 100 + iota
	podNetwork
	overlayNetwork
	tunnelNetwork
	childNetwork
	forgedNetwork
	loopbackNetwork
	innerNetwork
)

func (s *Site) addAddress(node *lab.Node, device string, address netip.Prefix) {
	s.run(node, "ip link set %s up; ip address add %s dev %[1]s %[3]s", device, address, s.byVersion("", "nodad"))
}

// nextHop is the neighbour by which a node reaches its peer's port on a rail.
func (s *Site) nextHop(own, peer side, rail int) netip.Addr {
	if s.lab.Topology >= lab.Routed {
		return own.Ports[rail].Address.Prev()
	}
	return peer.Ports[rail].Address
}

// Each flow has a port of its own. Firewall opens the first range, and not the second.
const (
	firstOpenPort   = 5000
	firstClosedPort = 6000
)

// addFlow gives a flow its port.
func (s *Site) addFlow(flow Flow, to netip.Addr, firstPort int) {
	flow.To = netip.AddrPortFrom(to, uint16(firstPort+len(s.Flows)))
	s.Flows = append(s.Flows, flow)
}

// betweenHomes describes a flow from an unbound socket to the peer's home address.
func betweenHomes(name string, from, to side) Flow {
	return Flow{
		Name:   name,
		Client: Endpoint{In: from.Namespace},
		Server: Endpoint{In: to.Namespace},
		Source: from.home(),
		Device: "eth0",
	}
}
