package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/internal/kernel"
	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/kernel/routes"
	"github.com/nicd/nicd/internal/kernel/shaping"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
	"github.com/nicd/nicd/linkstate/ethtool"
)

func list(names []string) string {
	return text.List(slices.Compact(slices.Sorted(slices.Values(names))))
}

func sysctlSetting(device, name, value string) string {
	version, key, _ := strings.Cut(name, "/")
	return fmt.Sprintf("net.%s.conf.%s.%s=%s", version, strings.ReplaceAll(device, ".", "/"), key, value)
}

// checkPrivilege tests whether this process may load the programs, as a stand-in for the daemon. The test runs only as
// root, and only while no daemon answers.
func (c *Checker) checkPrivilege() {
	if os.Geteuid() != 0 || c.status != nil {
		return
	}
	switch err := bpf.CheckAllowed(); {
	case errors.Is(err, host.ErrOldKernel):
		c.found(api.LevelProblem, "kernel", "boot a later kernel", "nicd would not start: %v", err)
	case err != nil:
		c.found(api.LevelProblem, "privilege", "give nicd the capabilities that its systemd unit lists",
			"nicd would not start: %v", err)
	}
}

func (c *Checker) checkPorts() {
	for i, port := range c.ports {
		name := cmp.Or(port.Device, c.view.Self.Ports[i].Name())
		if port.State != linkstate.PortUp {
			why := strings.TrimSuffix(report.PortState(port.State)+": "+ethtool.WhyDown(port.Device), ": ")
			fix := fmt.Sprintf("bring %s up, cabled and with the address %s", name, c.view.Self.Ports[i].Address)
			c.found(api.LevelProblem, "port", fix, "%s %s", name, why)
		}
		if kernel.Sysctl(port.Device, "ipv4/arp_ignore") == "8" && c.view.Self.Ports[i].Address.Is4() {
			c.found(api.LevelWarning, "arp", "set arp_ignore to 1, or give the peers static neighbour entries",
				"%s answers no ARP request (arp_ignore=8)", name)
		}
	}
}

func (c *Checker) checkMTUs() {
	largest := slices.MaxFunc(c.ports, func(a, b linkstate.Port) int { return a.MTU - b.MTU })
	for i, port := range c.ports {
		if port.MTU != 0 && port.MTU < largest.MTU && !c.view.Self.Ports[i].NeverBackup {
			fix := fmt.Sprintf("ip link set %s mtu %d, and the same along its rail", port.Device, largest.MTU)
			c.found(api.LevelWarning, "mtu", fix,
				"%s has an MTU of %d, and %s of %d: on that backup TCP adapts, but large datagrams may be refused",
				port.Device, port.MTU, largest.Device, largest.MTU)
			return
		}
	}
	if link, ok := c.linkWith(func(l api.Link) bool { return l.Code == api.CodeSmallBackup }); ok {
		c.found(api.LevelWarning, "mtu", "give all of that node's ports the same MTU",
			"toward %s, %s", link.Peer, link.Reason)
	}
}

func (c *Checker) linkWith(match func(api.Link) bool) (api.Link, bool) {
	if c.status != nil {
		if at := slices.IndexFunc(c.status.Links, match); at >= 0 {
			return c.status.Links[at], true
		}
	}
	return api.Link{}, false
}

func (c *Checker) checkRules() {
	if err := routes.CheckTables(c.config.TableBase); err != nil {
		c.found(api.LevelProblem, "rules", "set another table_base under [network]", "nicd would not start: %v", err)
	}
}

// checkOtherPrograms finds the ports with BPF programs on their egress, unless every port has some. Nothing shows what
// a program does, so the daemon cannot refuse a detour for it, as it does for other filters.
func (c *Checker) checkOtherPrograms() error {
	var with, without []string
	for _, port := range c.ports {
		if port.Index == 0 {
			continue
		}
		hasPrograms, err := bpf.HasOtherEgressPrograms(port.Index)
		if err != nil {
			return err
		}
		if hasPrograms {
			with = append(with, port.Device)
		} else {
			without = append(without, port.Device)
		}
	}
	if with != nil && without != nil {
		c.found(api.LevelWarning, "tc",
			"if they rewrite, redirect or police packets, attach them to "+text.List(without)+" too",
			"there are other BPF programs on the egress of %s: on a backup, only their dropping of a flow applies",
			text.List(with))
	}
	return nil
}

func (c *Checker) checkNeighbours() error {
	tables, err := kernel.NeighbourTables(c.view, c.ports)
	for _, t := range tables {
		level := api.LevelWarning
		if t.Needed >= t.Limit {
			level = api.LevelProblem
		}
		if 2*t.Needed > t.Limit { // other hosts and containers need entries too
			c.found(level, "neighbours", t.Fix(),
				"nicd keeps %d neighbours resolved, and the %s neighbour table holds %d", t.Needed, t.Version, t.Limit)
		}
	}
	return err
}

func (c *Checker) checkQdiscs() {
	for _, port := range c.ports {
		if !c.config.Share.Shapes() || port.Index == 0 {
			continue
		}
		if _, err := shaping.Survey(port.Device, port.Index); err != nil {
			c.found(api.LevelProblem, "qdisc", "tc qdisc del dev "+port.Device+" root", "nicd would not start: %v", err)
		}
	}
}
