package cluster

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"

	"github.com/nicd/nicd/internal/support/text"
)

// A Directory finds any node or port of the cluster. A Directory is immutable.
type Directory struct {
	nodes map[string]Node
	ports map[netip.Addr]Place
	names []string // sorted
}

// A Place is a port and its node's name.
type Place struct {
	Node string
	Port
}

// String gives "node/device".
func (p Place) String() string { return p.Node + "/" + p.Name() }

// NewDirectory indexes the nodes.
func NewDirectory(nodes []Node) Directory {
	d := Directory{nodes: make(map[string]Node, len(nodes)), ports: make(map[netip.Addr]Place, CountPorts(nodes))}
	for _, node := range nodes {
		d.nodes[node.Name] = node
		for _, port := range node.Ports {
			d.ports[port.Address] = Place{node.Name, port}
		}
	}
	d.names = slices.Sorted(maps.Keys(d.nodes))
	return d
}

// NodeNames returns all the nodes' names, sorted.
func (d Directory) NodeNames() []string { return slices.Clone(d.names) }

// Seat returns a node's index in order of name, and the number of nodes.
func (d Directory) Seat(name string) (seat, seats int) {
	seat, _ = slices.BinarySearch(d.names, name)
	return seat, len(d.names)
}

// Node looks a node up by its name.
func (d Directory) Node(name string) (Node, bool) {
	node, ok := d.nodes[name]
	return node, ok
}

// Has reports whether the directory has a node, with the same ports.
func (d Directory) Has(node Node) bool { return reflect.DeepEqual(d.nodes[node.Name], node) }

// Place looks a port up by its address.
func (d Directory) Place(address netip.Addr) (Place, bool) {
	place, ok := d.ports[address]
	return place, ok
}

// Named returns the ports of a pattern such as "a/eth0" or "gpu[001-032]/eth3".
// A device with both an IPv4 and an IPv6 address gives both. IsAlias, unless nil, knows devices' other names.
func (d Directory) Named(pattern string, isAlias func(port netip.Addr, name string) bool) ([]Place, error) {
	hosts, device, _ := strings.Cut(strings.TrimSpace(pattern), "/")
	if hosts == "" || device == "" {
		return nil, fmt.Errorf("%.80q is not a port such as a/eth0", pattern)
	}
	names, err := ExpandHosts(hosts, len(d.nodes))
	if err != nil {
		return nil, fmt.Errorf("%.80q: %w", pattern, err)
	}
	var places []Place
	for _, name := range names {
		node, ok := d.nodes[name]
		if !ok {
			return nil, fmt.Errorf("the configuration has no node %.80q", name)
		}
		found, others := len(places), []string{}
		for _, port := range node.Ports {
			others = append(others, port.Name())
			isNamed := port.Device == device || port.Address.String() == device
			if isNamed || isAlias != nil && isAlias(port.Address, device) {
				places = append(places, Place{name, port})
			}
		}
		if len(places) == found {
			return nil, fmt.Errorf("node %s has no port %.80q, only %s", name, device, text.List(others))
		}
	}
	return places, nil
}

// OnRail returns the ports of a rail.
func (d Directory) OnRail(rail string) ([]Place, error) {
	var places []Place
	for _, name := range d.NodeNames() {
		for _, port := range d.nodes[name].Ports {
			if rail != "" && port.Rail == rail {
				places = append(places, Place{name, port})
			}
		}
	}
	if places == nil {
		return nil, fmt.Errorf("the configuration has no rail %.80q", rail)
	}
	return places, nil
}

// NodesOf returns the names of the nodes that have the given ports, sorted.
func (d Directory) NodesOf(ports []netip.Addr) []string {
	names := map[string]bool{}
	for _, address := range ports {
		names[d.ports[address].Node] = true
	}
	return slices.Sorted(maps.Keys(names))
}

// NodesReaching returns the names of the nodes that have the given ports or may have a link on one, sorted.
func (d Directory) NodesReaching(ports []netip.Addr) []string {
	var kinds []Port // ports of one rail and IP version all reach the same others
	for _, address := range ports {
		port := d.ports[address].Port
		if !slices.ContainsFunc(kinds, func(p Port) bool { return p.Rail == port.Rail && p.MayReach(port) }) {
			kinds = append(kinds, port)
		}
	}
	return slices.DeleteFunc(d.NodeNames(), func(name string) bool {
		mayReach := func(p Port) bool { return slices.ContainsFunc(kinds, p.MayReach) }
		return !slices.ContainsFunc(d.nodes[name].Ports, mayReach)
	})
}
