package config

import (
	"net/netip"
	"slices"
	"strings"
)

// The limits bound the kernel's table of prefixes.
const (
	maxPortPrefixes = 64
	// MaxPrefixes is how many prefixes all the ports of a cluster may have together.
	MaxPrefixes = 1 << 16
)

// unroutable are the ranges that no router forwards to a port.
var unroutable = []struct {
	name   string
	prefix netip.Prefix
}{
	{"loopback", netip.MustParsePrefix("127.0.0.0/8")},
	{"loopback", netip.MustParsePrefix("::1/128")},
	{"link-local", netip.MustParsePrefix("169.254.0.0/16")},
	{"link-local", netip.MustParsePrefix("fe80::/10")},
	{"multicast", netip.MustParsePrefix("224.0.0.0/4")},
	{"multicast", netip.MustParsePrefix("ff00::/8")},
	{"unspecified", netip.MustParsePrefix("0.0.0.0/32")},
	{"unspecified", netip.MustParsePrefix("::/128")},
}

// prefixes returns a port's prefixes sorted and without repeats, so that their order in a file means nothing.
func (c *checker) prefixes(key string, typed []string, port netip.Addr) []netip.Prefix {
	if len(typed) > maxPortPrefixes {
		c.failf(key, "want at most %d for a port, found %d", maxPortPrefixes, len(typed))
		return nil
	}
	var prefixes []netip.Prefix
	for _, word := range typed {
		prefixes = append(prefixes, c.prefix(key, word, port))
	}
	slices.SortFunc(prefixes, netip.Prefix.Compare)
	return slices.Compact(prefixes)
}

func (c *checker) prefix(key, typed string, port netip.Addr) netip.Prefix {
	prefix := parsePrefix(strings.TrimSpace(typed))
	switch {
	case !prefix.IsValid():
		c.failf(key, `%.80q is not a prefix such as "10.244.1.0/24"`, typed)
	case prefix.Addr().Is4() != port.Is4():
		c.failf(key, "%v is not of the same IP version as the port's address, %v", prefix, port)
	case prefix.Bits() == 0:
		c.failf(key, "%v is a default route: name only what lies behind this port", prefix)
	}
	for _, reserved := range unroutable {
		if prefix.Overlaps(reserved.prefix) {
			c.failf(key, "%v overlaps the %s range %v", prefix, reserved.name, reserved.prefix)
		}
	}
	return prefix
}

// parsePrefix reads a prefix and clears its host bits. A bare address is a host prefix. Bad text gives an invalid
// prefix.
func parsePrefix(typed string) netip.Prefix {
	const mappedBits = 96 // before the IPv4 address in ::ffff:10.0.0.1
	prefix, _ := netip.ParsePrefix(typed)
	if address, err := netip.ParseAddr(typed); err == nil && address.Zone() == "" {
		prefix = netip.PrefixFrom(address, address.BitLen())
	}
	if prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix.Masked()
}

// claimPrefixes checks one port's prefixes against the set's, and adds them to own, the claims of the port's node.
func (s *NodeSet) claimPrefixes(c *checker, key string, prefixes []netip.Prefix, own claims[netip.Prefix]) {
	for _, prefix := range prefixes {
		s.prefixes.check(c, key, prefix)
		own.claim(c, key, prefix)
	}
	if len(s.prefixes)+len(own) > MaxPrefixes {
		c.failf(key, "the cluster would have more than %d in all", MaxPrefixes)
	}
}
