package doctor

import (
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/linkstate"
)

const segmentFix = "cable two ports to one VLAN, and give each an address in its subnet; " +
	"between separate rails or across routers, run nicd at the far end, or a routing daemon with BFD"

// outsideFixes has the fix for each code of a port that is not protected toward hosts without nicd.
var outsideFixes = map[string]string{
	api.CodeNoSegment: segmentFix,
	api.CodeNoWatch:   "name a host in the port's subnet that is always up, in outside.watch",
	api.CodeWatchDown: "start that host, or add another to outside.watch",
	api.CodeNoBackup: "a takeover needs two working ports with a cable each and the same MTU, " +
		"whose NICs and switch ports allow several MAC addresses",
	api.CodeChildren: "the daemon needs CAP_SYS_ADMIN and CAP_SYS_PTRACE, which the drop-in macvlan.conf gives, " +
		"and each pod's namespace needs a name or a process",
	api.CodeNeedsCarrier: "remove the cause, or move what needs the carrier to a device that is no port",
}

// checkOutside finds what keeps the traffic with hosts without nicd from being protected.
func (c *Checker) checkOutside() {
	if !c.config.Outside.Protect {
		return
	}
	for _, host := range c.config.Outside.Watch {
		c.checkWatched(host)
	}
	if c.status == nil || c.status.Outside == nil {
		if !c.hasPortsInOneSubnet() {
			c.found(api.LevelWarning, "outside", segmentFix,
				"no two ports share a subnet, so they may share no Ethernet segment for outside.protect")
		}
		return
	}
	hasSegment := slices.ContainsFunc(c.status.Outside.Ports, func(p api.OutsidePort) bool {
		return p.Code != api.CodeNoSegment
	})
	for _, port := range c.status.Outside.Ports {
		level := api.LevelProblem
		if port.Code == api.CodeNoSegment && hasSegment {
			level = api.LevelNote
		}
		if fix := outsideFixes[port.Code]; fix != "" {
			const format = "%s is not protected toward hosts without nicd: %s"
			c.found(level, "outside", fix, format, port.Device, port.Reason)
		} else if port.Silent {
			c.found(api.LevelProblem, "outside", "look at its cable and its switch port", "%s", port.Reason)
		}
	}
}

func (c *Checker) checkWatched(host netip.Addr) {
	isNear := func(port linkstate.Port) bool { return !port.Routes(host) }
	switch {
	case slices.Contains(c.view.Self.Addresses(), host):
		c.found(api.LevelNote, "outside", "add another host to outside.watch, if it has none",
			"the watched host %s is this node, and so is not probed", host)
	case !host.IsLinkLocalUnicast() && !slices.ContainsFunc(c.ports, isNear):
		c.found(api.LevelWarning, "outside", "name its gateway instead",
			"the watched host %s is in no port's subnet, and so is not probed", host)
	}
}

func (c *Checker) hasPortsInOneSubnet() bool {
	for i, port := range c.ports {
		isBeside := func(other linkstate.Port) bool {
			return other.Cable != port.Cable && other.Subnet.Overlaps(port.Subnet)
		}
		if slices.ContainsFunc(c.ports[:i], isBeside) {
			return true
		}
	}
	return false
}
