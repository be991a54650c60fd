// Package cluster describes the nodes and their ports, and which ports may talk.
package cluster

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/support/text"
)

// A Node is a host that runs one nicd.
type Node struct {
	Name  string
	Ports []Port
}

// A Port is a NIC with one address. Only the address is always known.
type Port struct {
	Address netip.Addr
	Device  string
	Rail    string
	// Backups are the node's other ports to try first.
	Backups []netip.Addr
	// Prefixes are the subnets behind the port on a routed fabric, masked and sorted.
	Prefixes []netip.Prefix
	// NeverBackup keeps other ports' links off this one.
	NeverBackup bool
	// Weight, QueuePairs and Speed are zero unless they are configured.
	Weight, QueuePairs int
	Speed              Speed
}

// Name is the port's device or, where the configuration names none, its address.
func (p Port) Name() string {
	if p.Device != "" {
		return p.Device
	}
	return p.Address.String()
}

// CountPorts returns the total number of ports of some nodes.
func CountPorts(nodes []Node) (count int) {
	for _, node := range nodes {
		count += len(node.Ports)
	}
	return count
}

// MayReach reports whether the configuration leaves it possible that two ports can talk.
func (p Port) MayReach(other Port) bool {
	return p.Address.Is4() == other.Address.Is4() && (p.Rail == other.Rail || p.Rail == "" || other.Rail == "")
}

// Identify names the one node that has any of the given addresses.
func Identify(nodes []Node, addresses []netip.Addr) (string, error) {
	var names []string
	for _, node := range nodes {
		if slices.ContainsFunc(node.Ports, func(p Port) bool { return slices.Contains(addresses, p.Address) }) {
			names = append(names, node.Name)
		}
	}
	switch len(names) {
	case 0:
		return "", errors.New("no node in the configuration has an address of this machine")
	case 1:
		return names[0], nil
	default:
		return "", fmt.Errorf("this machine has addresses of several nodes (%s)", text.List(names))
	}
}

// Addresses returns the addresses of the node's ports.
func (n Node) Addresses() (addresses []netip.Addr) {
	for _, port := range n.Ports {
		addresses = append(addresses, port.Address)
	}
	return addresses
}
