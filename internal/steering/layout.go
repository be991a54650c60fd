package steering

import (
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/rtnl"
)

// Rule priorities, counted from network.rule_priority.
const (
	priorityBypass = iota
	priorityHomes
	priorityBound
	priorityUnbound
	priorityEnd
)

// Tables, counted from network.table_base.
const (
	tableUnbound = iota
	tableLocal
	tableFirstHome
	tableCount = 100
)

// A layout says which rule priorities and tables nicd uses.
type layout struct {
	priority, base int
	homes          []int // each local port's table
}

// newLayout keeps each port on the table that earlier rules gave it, so
// that reordering or removing ports never sends a link through another's routes.
func newLayout(priority, base int, ports []cluster.Port, earlier []rule) layout {
	l := layout{priority: priority, base: base}
	tables := homeTables(earlier)
	next := base + tableFirstHome
	for _, port := range ports {
		table := tables[port.Address]
		if table < base+tableFirstHome || table >= base+tableCount {
			for slices.ContainsFunc(earlier, func(r rule) bool { return r.table == next }) {
				next++
			}
			table = next
			next++
		}
		l.homes = append(l.homes, table)
	}
	return l
}

func homeTables(rules []rule) map[netip.Addr]int {
	tables := map[netip.Addr]int{}
	for _, r := range rules {
		if r.from.IsSingleIP() && !r.from.Addr().IsUnspecified() {
			tables[r.from.Addr()] = r.table
		}
	}
	return tables
}

func (l layout) checkClashes(foreign []rule) error {
	for _, r := range foreign {
		if r.priority >= l.priority && r.priority <= l.priority+priorityEnd {
			return fmt.Errorf("network.rule_priority: nicd needs priorities %d to %d, but another rule has %d",
				l.priority, l.priority+priorityEnd, r.priority)
		}
		if r.table >= l.base && r.table < l.base+tableCount {
			return fmt.Errorf("network.table_base: nicd needs tables %d to %d, but rule %d uses table %d",
				l.base, l.base+tableCount-1, r.priority, r.table)
		}
	}
	return nil
}

// rules lists the rules in an order in which they can be added under traffic.
func (l layout) rules(ports []cluster.Port) []rule {
	var rules []rule
	end := l.priority + priorityEnd
	for i, port := range ports {
		family := rtnl.Family(port.Address)
		add := func(offset int, r rule) {
			if r.family, r.priority = family, l.priority+offset; !slices.Contains(rules, r) {
				rules = append(rules, r)
			}
		}
		add(priorityEnd, rule{})
		add(priorityBypass, rule{mark: BypassMark, target: end})
		add(priorityHomes, rule{from: netip.PrefixFrom(port.Address, port.Address.BitLen()), table: l.homes[i]})
		if family == unix.AF_INET {
			add(priorityUnbound, rule{from: netip.MustParsePrefix("0.0.0.0/32"), table: l.base + tableUnbound})
			continue
		}
		add(priorityHomes, rule{table: l.base + tableLocal})
		// No IPv6 rule can match "has no source yet", so those that have one skip ahead.
		add(priorityBound, rule{from: netip.MustParsePrefix("::/1"), target: end})
		add(priorityBound, rule{from: netip.MustParsePrefix("8000::/1"), target: end})
		add(priorityUnbound, rule{table: l.base + tableUnbound})
	}
	return rules
}
