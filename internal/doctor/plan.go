package doctor

import (
	"cmp"
	"fmt"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/steering"
	"github.com/nicd/nicd/internal/text"
)

// Plan leaves out the sysctls that are right already.
func (e *Exam) Plan() (api.Plan, error) {
	c := e.config
	survey, err := steering.SurveyRules(e.view, c.RulePriority, c.TableBase)
	plan := api.Plan{Changes: survey.Rules}
	add := func(to *[]string, format string, args ...any) { *to = append(*to, fmt.Sprintf(format, args...)) }

	add(&plan.Changes, "routes in those tables, with proto 74: a host route and a standby for each of up to %s, once its peer has said hello", text.Count(len(e.view.Paths), "link"))
	if c.RTOMin > 0 {
		add(&plan.Changes, "on those routes: rto_min lock %v", c.RTOMin)
	}
	hook := "tcx"
	if bpf.NeedsClsact() {
		hook = "a clsact qdisc"
	}
	routed := false
	for i, port := range e.ports {
		name := cmp.Or(port.Device, e.view.Self.Ports[i].Name())
		add(&plan.Changes, "%s: the BPF programs nicd_ingress and nicd_egress, on %s", name, hook)
		for _, setting := range e.sysctls(i) {
			add(&plan.Changes, "%s: sysctl %s", name, setting)
		}
		if c.Share.Shapes() {
			add(&plan.Changes, "%s: an HTB qdisc, 4a:, in place of its root qdisc", name)
		}
		add(&plan.Changes, "lo: the address %s, only while %s lacks it", e.view.Self.Ports[i].Address, name)
	}
	for path := range e.view.PathIDs() {
		routed = routed || !e.onAnySubnet(path)
	}
	add(&plan.Changes, "neighbours: the learnt entry of a peer's port is emptied while that port is silent")
	add(&plan.Changes, "scheduler: the daemon takes real-time priority 1")

	add(&plan.Openings, "UDP port %d (probes and messages) and TCP port %[1]d (switches), from the peers", c.Port)
	for _, match := range e.openings("inet") {
		add(&plan.Openings, "your traffic on every port, whichever port its addresses belong to: %s", match)
	}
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
