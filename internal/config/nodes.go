package config

import (
	"fmt"
	"maps"
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/cluster"
)

// MaxNodes is the size of the largest cluster.
const MaxNodes = 16384

const (
	maxPorts = 32
	maxName  = 253
	// maxDevice is the length of the longest alternative name.
	maxDevice = 127
)

var (
	// Names go into "node/device" and into comma-separated lists.
	namePattern   = regexp.MustCompile(`^[^\pC\pZ/,]+$`)
	devicePattern = regexp.MustCompile(`^[^\pC\pZ/]+$`)
)

// claims remembers which key first used each value that must be unique in the cluster.
type claims[T comparable] map[T]string

func (taken claims[T]) check(c *checker, key string, value T) {
	if first, ok := taken[value]; ok {
		owner, _, _ := strings.Cut(first, ": ")
		c.failf(key, "%v is already used by %s", value, owner)
	}
}

func (taken claims[T]) claim(c *checker, key string, value T) {
	taken.check(c, key, value)
	taken[value] = key
}

// A NodeSet is a set of checked nodes that do not clash with each other. The zero NodeSet is empty.
type NodeSet struct {
	Nodes []cluster.Node
	// Ranks gives each rank's address, and the zero address for a rank that no port has.
	Ranks []netip.Addr

	names     claims[string]
	addresses claims[netip.Addr]
	ranks     claims[int]
	prefixes  claims[netip.Prefix]
}

// Add adds a node. If the node is invalid or clashes with another, Add returns why and changes nothing.
func (s *NodeSet) Add(node NodeEntry) error { return s.add(node, len(s.Nodes)+1) }

// add is Add for a node that comes from the entry with the given number.
func (s *NodeSet) add(node NodeEntry, number int) error {
	if s.names == nil {
		s.names = claims[string]{}
		s.addresses = claims[netip.Addr]{}
		s.ranks = claims[int]{}
		s.prefixes = claims[netip.Prefix]{}
	}
	var c checker
	nameKey := fmt.Sprintf("node %d: name", number)
	c.name(nameKey, node.Name)
	s.names.check(&c, nameKey, node.Name)
	if len(node.Ports) == 0 || len(node.Ports) > maxPorts {
		c.failf(fmt.Sprintf("node %q: port", node.Name),
			"want between 1 and %d ports, found %d", maxPorts, len(node.Ports))
	}
	if len(s.Nodes) == MaxNodes {
		c.failf(fmt.Sprintf("node %q", node.Name), "a cluster may have at most %d nodes", MaxNodes)
	}
	if c.err != nil {
		return c.err
	}

	ports := make([]cluster.Port, len(node.Ports))
	addresses := claims[netip.Addr]{}
	ranks := claims[int]{}
	prefixes := claims[netip.Prefix]{}
	keys := make([]string, len(node.Ports))
	for p, port := range node.Ports {
		keys[p] = fmt.Sprintf("node %q, port %d: ", node.Name, p+1)
		ports[p] = c.port(keys[p], port, ports[:p])
		s.addresses.check(&c, keys[p]+"address", ports[p].Address)
		addresses.claim(&c, keys[p]+"address", ports[p].Address)
		ports[p].Prefixes = c.prefixes(keys[p]+"prefixes", port.Prefixes, ports[p].Address)
		s.claimPrefixes(&c, keys[p]+"prefixes", ports[p].Prefixes, prefixes)
		if port.Rank != nil {
			s.ranks.check(&c, keys[p]+"rank", c.integer(keys[p]+"rank", port.Rank, 0, 0, commands.MaxRanks-1))
			ranks.claim(&c, keys[p]+"rank", *port.Rank)
		}
	}
	for p, port := range node.Ports {
		ports[p].Backups = c.backups(keys[p]+"backup", port.Backup, ports, p)
	}
	if c.err != nil {
		return c.err
	}

	s.Nodes = append(s.Nodes, cluster.Node{Name: node.Name, Ports: ports})
	s.names[node.Name] = nameKey
	maps.Copy(s.addresses, addresses)
	maps.Copy(s.ranks, ranks)
	maps.Copy(s.prefixes, prefixes)
	for p, port := range node.Ports {
		if port.Rank != nil {
			s.Ranks = append(s.Ranks, make([]netip.Addr, max(*port.Rank+1-len(s.Ranks), 0))...)
			s.Ranks[*port.Rank] = ports[p].Address
		}
	}
	return nil
}

// A nodeSource describes one node or more. expand calls add for each, and stops at the first error. number is the
// source's place in its file.
type nodeSource interface {
	expand(number int, add func(NodeEntry) error) error
}

func (n NodeEntry) expand(_ int, add func(NodeEntry) error) error { return add(n) }

func setNodes[S nodeSource](c *Config, typed []S) error {
	if len(typed) == 0 || len(typed) > MaxNodes {
		return fmt.Errorf("node: want between 1 and %d [[node]] entries, found %d", MaxNodes, len(typed))
	}
	var set NodeSet
	for i, entry := range typed {
		err := entry.expand(i+1, func(node NodeEntry) error {
			if c.Etcd != nil {
				c.Etcd.Entries = append(c.Etcd.Entries, node)
			}
			return set.add(node, i+1)
		})
		if err != nil {
			return err
		}
	}
	c.Nodes = set.Nodes
	c.Ranks = set.Ranks
	return nil
}

func (c *checker) name(key, name string) {
	if name == "" {
		c.failf(key, "missing")
	} else if !namePattern.MatchString(name) || utf8.RuneCountInString(name) > maxName {
		c.failf(key, "%q must be at most %d visible characters, without spaces, commas or slashes", name, maxName)
	}
}

func (c *checker) port(prefix string, typed PortEntry, earlier []cluster.Port) cluster.Port {
	port := cluster.Port{
		Address:     c.address(prefix+"address", typed.Address),
		Device:      typed.Device,
		Rail:        typed.Rail,
		NeverBackup: typed.Weight != nil && *typed.Weight == 0,
		Weight:      c.integer(prefix+"weight", typed.Weight, 0, 0, 1_000_000),
		Speed:       c.speed(prefix+"speed", typed.Speed, 0),
		QueuePairs:  c.integer(prefix+"queue_pairs", typed.QueuePairs, 0, 0, math.MaxInt32),
	}
	if port.Device != "" {
		c.device(prefix+"device", port, earlier)
	}
	if port.Rail != "" {
		c.name(prefix+"rail", port.Rail)
	}
	if typed.Speed != "" && port.Speed < cluster.Mbit {
		c.failf(prefix+"speed", "%q is less than 1Mbit", typed.Speed)
	}
	return port
}

func (c *checker) device(key string, port cluster.Port, earlier []cluster.Port) {
	if !devicePattern.MatchString(port.Device) || len(port.Device) > maxDevice {
		c.failf(key, "%q is not a network device's name", port.Device)
	}
	if slices.ContainsFunc(earlier, func(other cluster.Port) bool {
		return other.Device == port.Device && other.Address.Is4() == port.Address.Is4()
	}) {
		c.failf(key, "%s is listed twice; a device may have one IPv4 and one IPv6 entry", port.Device)
	}
}

func (c *checker) address(key, typed string) netip.Addr {
	typed = strings.TrimSpace(typed)
	address, err := netip.ParseAddr(typed)
	// People paste addresses from "ip address", which adds the prefix length.
	if prefix, prefixErr := netip.ParsePrefix(typed); prefixErr == nil {
		address, err = prefix.Addr(), nil
	}
	address = address.Unmap()
	routable := address.IsGlobalUnicast() || address.Is4() && address.IsLinkLocalUnicast()
	switch {
	case typed == "":
		c.failf(key, "missing")
	case err != nil:
		c.failf(key, "%q is not an IP address", typed)
	case !routable || address.Zone() != "":
		c.failf(key, "%q cannot be a port's address: it must be unicast, and not loopback or IPv6 link-local", typed)
	}
	return address
}

// backups resolves a port's hints, each a sibling's device or address.
func (c *checker) backups(key string, hints []string, ports []cluster.Port, self int) []netip.Addr {
	var backups []netip.Addr
	for _, hint := range hints {
		address, _ := netip.ParseAddr(hint) // a device's name gives the zero address, which matches no port
		at := slices.IndexFunc(ports, func(p cluster.Port) bool {
			return (p.Name() == hint || p.Address == address) && p.Address.Is4() == ports[self].Address.Is4()
		})
		switch {
		case at < 0 || at == self:
			c.failf(key, "%q is not another port of this node with the same IP version", hint)
		case ports[at].NeverBackup:
			c.failf(key, "%q has weight 0, so it is never a backup", hint)
		default:
			backups = append(backups, ports[at].Address)
		}
	}
	return backups
}
