package doctor

import (
	"cmp"
	"fmt"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/kernel/routes"
	"github.com/nicd/nicd/internal/support/text"
)

// Plan lists what nicd would change on this node, and what must be let through.
func (e *Exam) Plan() (api.Plan, error) {
	c := e.config
	rules, err := routes.DescribeRules(e.view, e.ports, c.TableBase)
	plan := api.Plan{Changes: rules}
	add := func(to *[]string, format string, args ...any) { *to = append(*to, fmt.Sprintf(format, args...)) }

	add(&plan.Changes, "fallback routes in tables %d to %d, with proto 74: for up to %s, "+
		"used only while a port's own routes are gone",
		c.TableBase, c.TableBase+99, text.Count(len(e.view.Links), "link"))
	if c.RTOMin > 0 {
		add(&plan.Changes, "the root cgroup: the BPF program nicd_rto, for a minimum RTO of %v on the links", c.RTOMin)
	}
	hook := "tcx"
	if bpf.NeedsClsact() {
		hook = "a clsact qdisc"
	}
	routed := false
	for i, port := range e.ports {
		name := cmp.Or(port.Device, e.view.Self.Ports[i].Name())
		add(&plan.Changes, "%s: the BPF programs nicd_ingress and nicd_egress, on %s", name, hook)
		add(&plan.Changes, "%s: a permanent neighbour for each port, as the fallback routes' gateway", name)
		if c.Share.Shapes() {
			add(&plan.Changes, "%s: an HTB qdisc, 4a:, in place of its root qdisc", name)
		}
		add(&plan.Changes, "lo: the address %s, only while %s lacks it", e.view.Self.Ports[i].Address, name)
	}
	for path := range e.view.PathIDs() {
		routed = routed || !e.onAnySubnet(path)
	}
	add(&plan.Changes, "neighbours: the next hop of a link that is on a backup stays resolved on its home port")
	if routed {
		add(&plan.Changes, "rules and routes with proto 75, by the host's other router: only while a gateway is dead")
	}
	add(&plan.Changes, "scheduler: the daemon runs at nice %d", host.Nice)

	add(&plan.Openings,
		"UDP port %d (probes and messages) and TCP port %[1]d (switches), from the peers, on every port", c.Port)
	if routed {
		add(&plan.Openings, "in the routers: IP protocol 4 (for IPv6, 41) between the ports, and ICMP's \"too big\"")
	}
	return plan, err
}

func (e *Exam) onAnySubnet(path cluster.PathID) bool {
	for _, port := range e.ports {
		if port.Subnet.Contains(e.view.Remote(path).Address) {
			return true
		}
	}
	return false
}
