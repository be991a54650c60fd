// Package simtest lays out small clusters on a virtual network, for tests.
package simtest

import (
	"fmt"
	"net/netip"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/sim/network"
)

// A Fabric is a way to join the nodes' ports.
type Fabric string

const (
	// Rails has a subnet for each rail.
	Rails Fabric = "rails"
	// Flat has one subnet, and no rails.
	Flat Fabric = "flat"
	// Routed has rails, and a router between any two ports.
	Routed Fabric = "routed"
)

// Add adds the node with an index to a network. The first node is "a", and its port eth1 has the address 10.1.0.1.
func Add(w *network.Network, fabric Fabric, index, ports int) (cluster.Node, *network.Node) {
	config := cluster.Node{Name: string(rune('a' + index))}
	for i := range ports {
		address := netip.AddrFrom4([4]byte{10, byte(i), 0, byte(index + 1)})
		port := cluster.Port{Address: address, Device: fmt.Sprint("eth", i)}
		if fabric != Flat {
			port.Rail = fmt.Sprint("r", i)
		}
		config.Ports = append(config.Ports, port)
	}
	node := w.Add(config)
	bits := map[Fabric]int{Rails: 24, Flat: 8, Routed: 32}[fabric]
	for _, port := range node.Ports {
		port.Subnet = netip.PrefixFrom(port.Address, bits).Masked()
		port.HasGateway = fabric == Routed
		port.MTU = 1500
	}
	return config, node
}
