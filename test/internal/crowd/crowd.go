// Package crowd simulates thousands of peers toward one real daemon, at a small part of the cost of real peers.
//
// The peers share the second node of a lab. They reflect probes with a fake program and speak the real
// protocol, but decide nothing: each peer agrees with whatever the daemon says.
package crowd

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/lab"
)

// A Crowd is the peers of a lab's first node.
type Crowd struct {
	lab  *lab.Lab
	view *cluster.View // the real daemon's
	// devices are the ifindexes on the crowd's side, by the daemon's ports.
	devices []int
	conn    *net.UDPConn

	mu    sync.Mutex // guards the members
	peers []*member
}

// Gather rewrites the configuration of a lab of two IPv4 nodes, and answers for the peers until the lab is closed.
func Gather(l *lab.Lab, peers int) (*Crowd, error) {
	c := &Crowd{lab: l}
	if err := l.WriteConfig(Config(l, peers)); err != nil {
		return nil, err
	}
	settings, configErr := config.Load(l.ConfigPath())
	keys, err := clusterkey.Load(filepath.Join(l.Dir, "key"))
	if err := errors.Join(configErr, err); err != nil {
		return nil, err
	}
	if c.view, err = cluster.NewView(settings.Nodes, l.Nodes[0].Name); err != nil {
		return nil, err
	}
	digest := settings.Digest()
	for _, node := range c.view.Peers {
		m, err := newMember(node, keys, digest)
		if err != nil {
			return nil, err
		}
		c.peers = append(c.peers, m)
	}
	err = l.Nodes[1].Do(func() (err error) {
		if err := errors.Join(c.claimAddresses(), c.reflectProbes()); err != nil {
			return err
		}
		c.conn, err = c.listen(settings.Port)
		return err
	})
	if err != nil {
		return nil, err
	}
	c.serve(c.conn, c.answer)
	return c, nil
}

// Links counts the daemon's links.
func (c *Crowd) Links() int { return len(c.view.Links) }

// Name returns a peer's name.
func Name(peer int) string { return fmt.Sprintf("p%05d", peer) }

// Config gives the peers addresses that lie in the lab's subnets, beyond its own nodes'.
func Config(l *lab.Lab, peers int) string {
	var text strings.Builder
	text.WriteString(strings.TrimSuffix(l.Config(), l.Entry(l.Nodes[1])))
	for peer := range peers {
		node := &lab.Node{Name: Name(peer)}
		for rail, port := range l.Nodes[1].Ports {
			bytes, host := port.Address.As4(), peer
			if l.Topology == lab.Flat {
				host = peer*l.Rails + rail
			}
			bytes[2], bytes[3] = byte(64+host/250), byte(1+host%250)
			node.Ports = append(node.Ports, &lab.Port{Rail: rail, Device: port.Device, Address: netip.AddrFrom4(bytes)})
		}
		text.WriteString(l.Entry(node))
	}
	return text.String()
}

// claimAddresses has the kernel answer for the peers' addresses. On a flat fabric one device serves all their ports.
func (c *Crowd) claimAddresses() error {
	for rail, port := range c.lab.Nodes[1].Ports {
		link, err := netlink.LinkByName(port.Device)
		if err != nil {
			return err
		}
		if c.lab.Topology == lab.Flat && rail > 0 {
			c.devices = append(c.devices, c.devices[0])
			err = netlink.LinkSetDown(link)
		} else {
			c.devices = append(c.devices, link.Attrs().Index)
			for _, third := range []byte{64, 128, 192} {
				bytes := port.Address.As4()
				block := netip.PrefixFrom(netip.AddrFrom4([4]byte{bytes[0], bytes[1], third}), 18)
				err = errors.Join(err, netlink.RouteAdd(&netlink.Route{
					Dst: rtnl.IPNet(block), LinkIndex: rtnl.Loopback,
					Table: unix.RT_TABLE_LOCAL, Type: unix.RTN_LOCAL, Scope: unix.RT_SCOPE_HOST,
				}))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}
