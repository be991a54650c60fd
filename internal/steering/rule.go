package steering

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/rtnl"
)

// BypassMark is the firewall mark that takes a packet or a look-up past nicd's rules.
// It leaves clear the bits that Kubernetes' network plug-ins test.
const BypassMark uint32 = 0x4a

// rule is comparable, unlike the library's Rule. With neither table nor target it does nothing.
type rule struct {
	family   int
	priority int
	from     netip.Prefix
	mark     uint32
	table    int
	target   int // the priority to skip to
}

func (r rule) toNetlink() *netlink.Rule {
	out := netlink.NewRule()
	out.Family, out.Priority, out.Mark, out.Table, out.Protocol = r.family, r.priority, r.mark, r.table, protocol
	if r.from.IsValid() {
		out.Src = rtnl.IPNet(r.from)
	}
	if r.target != 0 {
		out.Goto = r.target
	} else if r.table == 0 {
		out.Type = nl.FR_ACT_NOP
	}
	return out
}

func (r rule) add() error {
	if err := netlink.RuleAdd(r.toNetlink()); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("add rule %d: %w", r.priority, err)
	}
	return nil
}

func (r rule) remove() error {
	if err := netlink.RuleDel(r.toNetlink()); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("remove rule %d: %w", r.priority, err)
	}
	return nil
}

// listRules returns nicd's rules and everyone else's.
func listRules() (own, foreign []rule, err error) {
	listed, err := rtnl.Whole(func() ([]netlink.Rule, error) { return netlink.RuleList(netlink.FAMILY_ALL) })
	if err != nil {
		return nil, nil, fmt.Errorf("list rules: %w", err)
	}
	for _, in := range listed {
		r := rule{family: in.Family, priority: in.Priority, mark: in.Mark, table: in.Table, target: max(in.Goto, 0)}
		if in.Src != nil {
			bits, _ := in.Src.Mask.Size()
			r.from = netip.PrefixFrom(rtnl.Addr(in.Src.IP), bits)
		}
		if in.Protocol == protocol {
			own = append(own, r)
		} else {
			foreign = append(foreign, r)
		}
	}
	return own, foreign, nil
}
