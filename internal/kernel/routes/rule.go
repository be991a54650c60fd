package routes

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// OwnMark is the firewall mark of nicd's probes and messages, which never take a fallback route.
// It leaves clear the bits that Kubernetes' network plug-ins test.
const OwnMark uint32 = 0x4a

var families = []int{unix.AF_INET, unix.AF_INET6}

// A rule is comparable, unlike the library's Rule. With neither table nor target it does nothing.
type rule struct {
	family, priority int
	from, to         netip.Prefix
	mark             uint32
	device           string // matches look-ups that are bound to it
	table            int
	// minLength has the rule ignore routes with a shorter prefix. With 1 it ignores default routes.
	minLength int
	target    int // the priority to skip to
	// isSubstitute marks a rule that looks up substitute routes.
	isSubstitute bool
}

// A ruleList is one IP version's rules.
type ruleList struct {
	own []rule
	// mainPriority is that of the rule that looks up the main table for all traffic, or zero if there is none.
	mainPriority int
	// outranked is set if a rule of the host's lies between the first of nicd's and the main table's.
	outranked bool
	// tables are those that the host's rules use.
	tables []int
	// plain are those of the host's rules that select by addresses and device alone, and come first in their priority.
	plain []rule
}

func listRules(family int) (list ruleList, _ error) {
	listed, err := rtnl.Whole(func() ([]netlink.Rule, error) { return netlink.RuleList(family) })
	if errors.Is(err, unix.EAFNOSUPPORT) { // IPv6 is disabled
		return list, nil
	}
	if err != nil {
		return list, fmt.Errorf("list rules: %w", err)
	}
	lastPriority := 0
	for _, in := range listed {
		if in.Protocol == protocol || in.Protocol == substituteProtocol {
			list.own = append(list.own, ruleFrom(in))
			continue
		}
		list.tables = append(list.tables, in.Table)
		if list.mainPriority != 0 {
			continue
		}
		if isPlainRule(in) && in.Priority > max(lastPriority, 1) {
			list.plain = append(list.plain, ruleFrom(in))
		}
		lastPriority = in.Priority
		if isMainRule(in) {
			list.mainPriority = in.Priority
		} else if slices.ContainsFunc(list.own, func(r rule) bool { return r.priority == in.Priority }) {
			list.outranked = true
		}
	}
	return list, nil
}

func ruleFrom(in netlink.Rule) rule {
	r := rule{
		family: in.Family, priority: in.Priority, mark: in.Mark, device: in.OifName,
		table: in.Table, minLength: in.SuppressPrefixlen + 1, target: max(in.Goto, 0),
		isSubstitute: in.Protocol == substituteProtocol,
	}
	r.from = prefixFrom(in.Src)
	r.to = prefixFrom(in.Dst)
	return r
}

func prefixFrom(in *net.IPNet) netip.Prefix {
	if in == nil {
		return netip.Prefix{}
	}
	bits, _ := in.Mask.Size()
	return netip.PrefixFrom(rtnl.Addr(in.IP), bits)
}

func isPlainRule(in netlink.Rule) bool {
	hasOtherSelector := in.Mark != 0 || in.Mask != nil || in.Tos != 0 || in.IPProto != 0 || in.IifName != "" ||
		in.UIDRange != nil || in.Sport != nil || in.Dport != nil || in.Invert
	return !hasOtherSelector && in.Table > 0 && in.SuppressPrefixlen < 0
}

func isMainRule(in netlink.Rule) bool {
	return isPlainRule(in) && in.Src == nil && in.Dst == nil && in.OifName == "" && in.Table == unix.RT_TABLE_MAIN
}

// parts is written out because the library can only add a rule that does not exist yet.
func (r rule) parts() []nl.NetlinkRequestData {
	header := &nl.RtMsg{RtMsg: unix.RtMsg{Family: uint8(r.family), Type: nl.FR_ACT_NOP}}
	owner := uint8(protocol)
	if r.isSubstitute {
		owner = substituteProtocol
	}
	parts := []nl.NetlinkRequestData{
		header, numberAttr(unix.FRA_PRIORITY, r.priority), nl.NewRtAttr(unix.FRA_PROTOCOL, nl.Uint8Attr(owner)),
	}
	if r.from.IsValid() {
		header.Src_len = uint8(r.from.Bits())
		parts = append(parts, addressAttr(unix.FRA_SRC, r.from.Addr()))
	}
	if r.to.IsValid() {
		header.Dst_len = uint8(r.to.Bits())
		parts = append(parts, addressAttr(unix.FRA_DST, r.to.Addr()))
	}
	if r.mark != 0 {
		parts = append(parts, numberAttr(unix.FRA_FWMARK, r.mark))
	}
	if r.device != "" {
		parts = append(parts, nl.NewRtAttr(unix.FRA_OIFNAME, nl.ZeroTerminated(r.device)))
	}
	if r.minLength > 0 {
		parts = append(parts, numberAttr(unix.FRA_SUPPRESS_PREFIXLEN, r.minLength-1))
	}
	if r.table != 0 {
		header.Type = nl.FR_ACT_TO_TBL
		parts = append(parts, numberAttr(unix.FRA_TABLE, r.table))
	}
	if r.target != 0 {
		header.Type = nl.FR_ACT_GOTO
		parts = append(parts, numberAttr(unix.FRA_GOTO, r.target))
	}
	return parts
}

// addRule puts a rule after all others of its priority.
func (s socket) addRule(r rule) error {
	if _, err := s.execute(unix.RTM_NEWRULE, unix.NLM_F_CREATE|unix.NLM_F_ACK, r.parts()...); err != nil {
		return fmt.Errorf("add %v: %w", r, err)
	}
	return nil
}

// removeRules removes the first of any that are alike. The kernel takes a selector that is left out to match any, so
// the rules that have one go first. The rules that protect the host's routes from the others go last.
func (s socket) removeRules(rules []rule) error {
	order := func(r rule) int {
		switch {
		case r.isSubstitute:
			return 0
		case r.minLength > 0:
			return 3
		case r.target != 0:
			return 2
		case !r.from.IsValid() && !r.to.IsValid():
			return 1
		}
		return 0
	}
	byOrder := func(a, b rule) int { return order(a) - order(b) }
	for _, r := range slices.SortedStableFunc(slices.Values(rules), byOrder) {
		if _, err := s.execute(
			unix.RTM_DELRULE,
			unix.NLM_F_ACK,
			r.parts()...); err != nil &&
			!errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("remove %v: %w", r, err)
		}
	}
	return nil
}

func (r rule) String() string {
	version := "IPv4"
	if r.family == unix.AF_INET6 {
		version = "IPv6"
	}
	words := fmt.Sprintf("%s rule %d:", version, r.priority)
	if r.from.IsValid() {
		words += " from " + r.from.String()
	}
	if r.to.IsValid() {
		words += " to " + r.to.String()
	}
	if r.mark != 0 {
		words += fmt.Sprintf(" fwmark %#x", r.mark)
	}
	if r.device != "" {
		words += " oif " + r.device
	}
	switch {
	case r.target != 0:
		return fmt.Sprintf("%s goto %d", words, r.target)
	case r.table == unix.RT_TABLE_MAIN:
		words += " lookup main"
	case r.table != 0:
		words += fmt.Sprintf(" lookup %d", r.table)
	default:
		words += " nop"
	}
	if r.minLength > 0 {
		words += fmt.Sprintf(" suppress_prefixlength %d", r.minLength-1)
	}
	return words
}
