package doctor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/ethtool"
	"github.com/nicd/nicd/internal/shaping"
	"github.com/nicd/nicd/internal/steering"
	"github.com/nicd/nicd/internal/text"
	"github.com/nicd/nicd/linkstate"
)

func list(names []string) string {
	return text.List(slices.Compact(slices.Sorted(slices.Values(names))))
}

// sysctls returns the settings that a port lacks, as "name=value" in the form that sysctl takes.
func (e *Exam) sysctls(i int) (settings []string) {
	port := e.ports[i]
	changes := steering.Sysctls(port.Device, e.view.Self.Ports[i].Address.Is4(), steering.Flat(port, e.ports))
	for _, name := range slices.Sorted(maps.Keys(changes)) {
		settings = append(settings, sysctlSetting(port.Device, name, changes[name]))
	}
	return settings
}

func sysctlSetting(device, name, value string) string {
	version, key, _ := strings.Cut(name, "/")
	return fmt.Sprintf("net.%s.conf.%s.%s=%s", version, strings.ReplaceAll(device, ".", "/"), key, value)
}

func (e *Exam) checkPorts() {
	for i, port := range e.ports {
		name := cmp.Or(port.Device, e.view.Self.Ports[i].Name())
		if port.State != linkstate.PortUp {
			why := strings.TrimSuffix(port.State.String()+", "+ethtool.WhyDown(port.Device), ", ")
			e.found(api.LevelProblem, "port", fmt.Sprintf("bring %s up, cabled and with the address %s", name, e.view.Self.Ports[i].Address), "%s cannot be used: %s", name, why)
		}
		for _, setting := range e.sysctls(i) {
			fix := "nicd does this when it starts: sysctl -w " + setting
			if strings.Contains(setting, "rp_filter") {
				e.found(api.LevelNote, "rp_filter", fix, "%s has a strict reverse-path filter, which drops detoured packets", name)
			} else if strings.Contains(setting, "arp_ignore") {
				e.found(api.LevelNote, "arp", fix, "%s shares its subnet with another port, and answers ARP in that one's name", name)
			}
		}
		if ignore := steering.Sysctl(port.Device, "ipv4/arp_ignore"); ignore == "8" && e.view.Self.Ports[i].Address.Is4() {
			e.found(api.LevelWarning, "arp", "set arp_ignore to 1, or give the peers static neighbour entries", "%s answers no ARP request (arp_ignore=8)", name)
		}
	}
}

func (e *Exam) checkMTUs() {
	largest := slices.MaxFunc(e.ports, func(a, b linkstate.Port) int { return a.MTU - b.MTU })
	for i, port := range e.ports {
		if port.MTU != 0 && port.MTU < largest.MTU && !e.view.Self.Ports[i].NeverBackup {
			e.found(api.LevelWarning, "mtu", fmt.Sprintf("ip link set %s mtu %d, and the same along its rail", port.Device, largest.MTU),
				"%s has an MTU of %d, and %s of %d: on that backup TCP adapts, but large datagrams may be refused", port.Device, port.MTU, largest.Device, largest.MTU)
			return
		}
	}
	if link, ok := e.linkWith(func(l api.Link) bool { return l.Code == api.CodeSmallBackup }); ok {
		e.found(api.LevelWarning, "mtu", "give all of that node's ports the same MTU", "toward %s, %s", link.Peer, link.Reason)
	}
}

func (e *Exam) linkWith(match func(api.Link) bool) (api.Link, bool) {
	if e.status != nil {
		if at := slices.IndexFunc(e.status.Links, match); at >= 0 {
			return e.status.Links[at], true
		}
	}
	return api.Link{}, false
}

func (e *Exam) checkRules() error {
	survey, err := steering.SurveyRules(e.view, e.config.RulePriority, e.config.TableBase)
	if survey.Clash != nil {
		e.found(api.LevelProblem, "rules", "choose other numbers under [network], or move that rule", "%v", survey.Clash)
	}
	if len(survey.Ahead) > 0 {
		e.found(api.LevelWarning, "rules", fmt.Sprintf("move it after priority %d, or set network.rule_priority at least 5 below it", e.config.RulePriority+4),
			"the routing rule with priority %d comes before nicd's, and keeps the packets that it routes from failing over", survey.Ahead[0])
	}
	return err
}

func (e *Exam) checkNeighbours() error {
	tables, err := steering.NeighbourTables(e.view, e.ports)
	for _, t := range tables {
		level := api.LevelWarning
		if t.Needed >= t.Limit {
			level = api.LevelProblem
		}
		if 2*t.Needed > t.Limit { // other hosts and containers need entries too
			e.found(level, "neighbours", t.Fix(), "nicd keeps %d neighbours resolved, and the %s neighbour table holds %d", t.Needed, t.Version, t.Limit)
		}
	}
	return err
}

func (e *Exam) checkQdiscs() {
	for _, port := range e.ports {
		if !e.config.Share.Shapes() || port.Index == 0 {
			continue
		}
		if _, err := shaping.Survey(port.Device, port.Index); err != nil {
			e.found(api.LevelProblem, "qdisc", "tc qdisc del dev "+port.Device+" root", "nicd would not start: %v", err)
		}
	}
}
