package bpf

import (
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/cluster"
)

const (
	// maxPrefixes has room for the configuration's prefixes, for every port of the largest cluster, and for fallbacks.
	maxPrefixes = 1 << 20
	// MaxFallbacks is the most destinations that SetFallbacks takes.
	MaxFallbacks = 1 << 17
	// configured is CONFIGURED in maps.h.
	configured = none
)

func toPrefixKey(port uint32, prefix netip.Prefix) nicdPrefixKey {
	const portBits, addressBits = 32, 128
	bits := portBits + addressBits - prefix.Addr().BitLen() + prefix.Bits()
	return nicdPrefixKey{Bits: uint32(bits), Port: port, Address: toAddress(prefix.Addr())}
}

func (k nicdPrefixKey) prefix() netip.Prefix {
	address := k.Address.addr()
	return netip.PrefixFrom(address, int(k.Bits-toPrefixKey(0, netip.PrefixFrom(address, 0)).Bits))
}

// applyPrefixes writes the configuration's prefixes to the map. A port whose address lies within a prefix gets a host
// entry, so that the address still maps to that port.
func (d *Datapath) applyPrefixes() error {
	wanted := map[nicdPrefixKey]nicdAddress{}
	var ports []*cluster.Port
	for _, node := range append([]cluster.Node{d.view.Self}, d.view.Peers...) {
		for i := range node.Ports {
			ports = append(ports, &node.Ports[i])
		}
	}
	lengths := map[int]bool{}
	for _, port := range ports {
		for _, prefix := range port.Prefixes {
			wanted[toPrefixKey(configured, prefix)] = toAddress(port.Address)
			lengths[prefix.Bits()] = true
		}
	}
	for _, port := range ports {
		for bits := range lengths {
			outer, err := port.Address.Prefix(bits)
			if _, within := wanted[toPrefixKey(configured, outer)]; within && err == nil {
				own := netip.PrefixFrom(port.Address, port.Address.BitLen())
				wanted[toPrefixKey(configured, own)] = toAddress(port.Address)
			}
		}
	}
	isFallback := func(key nicdPrefixKey) bool { return slices.Contains(d.slots.ports, key.Port) }
	return syncTable(d.byName[nicdMapNicdPrefixes1], wanted, isFallback)
}

// Fallbacks are the destinations, besides the peer's port and its prefixes, that a fallback route gives to each link.
type Fallbacks map[cluster.LinkID][]netip.Prefix

// SetFallbacks tells the egress program which link a packet of a fallback route belongs to.
func (d *Datapath) SetFallbacks(fallbacks Fallbacks) error {
	wanted := map[nicdPrefixKey]nicdAddress{}
	for link, prefixes := range fallbacks {
		home := d.path(d.view.Home(link))
		for _, prefix := range prefixes {
			wanted[toPrefixKey(home.Port, prefix)] = home.Remote
		}
	}
	isConfigured := func(key nicdPrefixKey) bool { return key.Port == configured }
	return syncTable(d.byName[nicdMapNicdPrefixes1], wanted, isConfigured)
}

// Fallbacks returns what SetFallbacks was last given, by this process or an earlier one.
func (d *Datapath) Fallbacks() (Fallbacks, error) {
	present, err := readTable[nicdPrefixKey, nicdAddress](d.byName[nicdMapNicdPrefixes1])
	fallbacks := Fallbacks{}
	for key, remote := range present {
		if key.Port == configured {
			continue
		}
		if link, found := d.view.FindLink(d.ports[key.Port].Address.addr(), remote.addr()); found {
			fallbacks[link] = append(fallbacks[link], key.prefix())
		}
	}
	return fallbacks, err
}
