package propose

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/internal/support/text"
)

// cabledKinds are the kinds of device that can stand for a cable. A NIC has no kind.
var cabledKinds = []string{"", "bond", "team", "dsa", "vlan", "macvlan", "ipvlan", "macsec", "veth", "netkit"}

// A candidate is a device's main address of one IP version.
type candidate struct {
	prefix netip.Prefix
	device rtnl.Device
	speed  cluster.Speed
}

func (c candidate) is4() bool { return c.prefix.Addr().Is4() }

func (c candidate) isPair() bool { return c.device.Kind == "veth" || c.device.Kind == "netkit" }

// A rule returns why a candidate is no port, or "". all has the candidates that the earlier rules have kept.
type rule func(c candidate, all []candidate) string

// Entry proposes the host's ports.
func (h Host) Entry(name string) (Entry, error) {
	entry := Entry{Name: name}
	candidates := h.candidates()
	for _, whyNot := range []rule{hasNoCable, h.isChild, isPairBesideNICs, isAloneInItsVersion} {
		var kept []candidate
		for _, c := range candidates {
			if reason := whyNot(c, candidates); reason != "" {
				entry.LeftOut = append(entry.LeftOut, LeftOut{c.prefix.Addr().String(), c.device.Name, reason})
			} else {
				kept = append(kept, c)
			}
		}
		candidates = kept
	}
	if candidates == nil {
		return Entry{}, noPortError(entry.LeftOut)
	}
	for _, c := range candidates {
		entry.Ports = append(entry.Ports, h.port(c, candidates))
	}
	return entry, entry.check()
}

func noPortError(leftOut []LeftOut) error {
	if leftOut == nil {
		return errors.New("no Ethernet device here has an address")
	}
	var reasons []string
	for _, left := range leftOut {
		reasons = append(reasons, left.String())
	}
	return fmt.Errorf("no device here can be a port (%s)", text.List(reasons))
}

// candidates returns each device's main addresses, in order of the devices' names.
func (h Host) candidates() []candidate {
	addresses := slices.Clone(h.Addresses)
	slices.SortStableFunc(addresses, func(a, b rtnl.Address) int {
		return cmp.Or(
			strings.Compare(h.Devices[a.Index].Name, h.Devices[b.Index].Name),
			a.Prefix.Addr().BitLen()-b.Prefix.Addr().BitLen(),
			preference(a)-preference(b))
	})
	var candidates []candidate
	for _, a := range addresses {
		if a.Index != rtnl.Loopback && a.Prefix.Addr().IsGlobalUnicast() {
			candidates = append(candidates, candidate{a.Prefix, h.Devices[a.Index], h.Speeds[a.Index]})
		}
	}
	return slices.CompactFunc(candidates, func(a, b candidate) bool {
		return a.device.Index == b.device.Index && a.is4() == b.is4()
	})
}

// preference is lowest for the address that is most likely to stay. An address without a subnet is often a service's,
// which moves between hosts.
func preference(a rtnl.Address) int {
	switch {
	case a.Secondary:
		return 2
	case a.Prefix.IsSingleIP():
		return 1
	default:
		return 0
	}
}

func hasNoCable(c candidate, _ []candidate) string {
	switch {
	case c.device.Kind == "bridge":
		return "a bridge"
	case !slices.Contains(cabledKinds, c.device.Kind) && c.device.Kind != "ipoib":
		return fmt.Sprintf("a tunnel or other virtual device (%s)", c.device.Kind)
	case !c.device.Ethernet:
		return "not Ethernet"
	default:
		return ""
	}
}

// isChild rules out a device that is stacked on a port, since the two share a cable and cannot protect each other. It
// also rules out a device that is stacked on one without a cable.
func (h Host) isChild(c candidate, all []candidate) string {
	for parent, ok := h.Devices[c.device.Parent]; ok; parent, ok = h.Devices[parent.Parent] {
		isListed := slices.ContainsFunc(all, func(other candidate) bool { return other.device.Index == parent.Index })
		if isListed {
			return fmt.Sprintf("stacked on %s; add it if the cluster's traffic uses it", parent.Name)
		}
		if !slices.Contains(cabledKinds, parent.Kind) {
			return "stacked on " + parent.Name
		}
	}
	return ""
}

// isPairBesideNICs rules out a veth on a machine that has other ports, since the veth then leads to a container.
func isPairBesideNICs(c candidate, all []candidate) string {
	if c.isPair() && slices.ContainsFunc(all, func(other candidate) bool { return !other.isPair() }) {
		return fmt.Sprintf("a container's device (%s)", c.device.Kind)
	}
	return ""
}

// isAloneInItsVersion rules out the only address of an IP version if the other version has several, since its links
// could never have a backup.
func isAloneInItsVersion(c candidate, all []candidate) string {
	if len(sameVersion(c, all)) == 1 && len(all) > 2 {
		return "no other port has this IP version, so it would have no backup"
	}
	return ""
}

func sameVersion(c candidate, all []candidate) []candidate {
	return slices.DeleteFunc(slices.Clone(all), func(other candidate) bool { return other.is4() != c.is4() })
}

func (h Host) port(c candidate, all []candidate) Port {
	port := Port{
		PortEntry: config.PortEntry{Address: c.prefix.Addr().String(), Device: c.device.Name},
		Subnet:    c.prefix.Masked().String(),
	}
	if network, whyNot := h.network(c); whyNot == "" {
		port.Rail = strings.Replace(network.String(), "/", "_", 1)
	} else {
		port.Notes = append(port.Notes, "no rail: "+whyNot)
	}

	siblings := sameVersion(c, all)
	fastest := slices.MaxFunc(siblings, func(a, b candidate) int { return cmp.Compare(a.speed, b.speed) }).speed
	isSlow := func(other candidate) bool { return other.speed != 0 && 4*other.speed < fastest }
	if isSlow(c) {
		note := fmt.Sprintf("%v beside %v, so probably for management", c.speed, fastest)
		port.Notes = append(port.Notes, note)
		// A slow port stays a backup if a single fast port would otherwise have none.
		if len(slices.DeleteFunc(siblings, isSlow)) > 1 {
			port.Weight = new(0)
		}
	}
	return port
}

// network returns the prefix that holds both a port's address and all that the port has a route to. Nodes that can
// reach each other find the same prefix, so it can name their rail. Where there is no such prefix, network says why. A
// guess would be worse than no rail, because ports on different rails have no link and so are not protected.
func (h Host) network(c candidate) (network netip.Prefix, whyNot string) {
	if c.device.Flags&unix.IFF_UP == 0 {
		return network, "it is down, so its routes are unknown"
	}
	destinations := slices.DeleteFunc(slices.Clone(h.Routes[c.device.Index]), func(p netip.Prefix) bool {
		return p.Addr().Is4() != c.is4() || p.Addr().IsLinkLocalUnicast() || p.Addr().IsMulticast()
	})
	network = c.prefix.Masked()
	for _, destination := range destinations {
		if destination.Bits() < network.Bits() && destination.Contains(c.prefix.Addr()) {
			network = destination
		}
	}
	isOutside := func(p netip.Prefix) bool { return !network.Contains(p.Addr()) }
	switch {
	case network.Bits() == 0:
		return network, "it has a default route"
	case slices.ContainsFunc(destinations, isOutside):
		return network, "it has routes beyond " + network.String()
	case network.IsSingleIP():
		return network, "it has no subnet"
	default:
		return network, ""
	}
}
