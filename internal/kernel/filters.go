package kernel

import (
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// A detour passes none of its home port's tc egress filters. The egress program sends those filters a copy of a flow's
// packet, and so repeats their drops. This file finds the filters that do more than drop, or that a copy would mislead.

// classifiers lists the kinds of filter that match on headers and marks, with the options that hold their actions.
var classifiers = map[string]struct{ actions, policer uint16 }{
	"u32":      {nl.TCA_U32_ACT, nl.TCA_U32_POLICE},
	"fw":       {nl.TCA_FW_ACT, nl.TCA_FW_POLICE},
	"bpf":      {nl.TCA_BPF_ACT, nl.TCA_BPF_POLICE},
	"flower":   {actions: nl.TCA_FLOWER_ACT},
	"matchall": {actions: nl.TCA_MATCHALL_ACT},
}

// harmlessActions change neither a packet's bytes, nor its device, nor its flow's rate. "bpf" is listed because a
// program's effect cannot be known.
var harmlessActions = []string{"gact", "skbedit", "connmark", "sample", "csum", "bpf"}

// skippedEffects returns the effects of a device's egress filters that a detour would skip. Each effect completes the
// words "a filter that". In a takeover, a copy differs from its packet in the source MAC address too.
func skippedEffects(ifindex int, inTakeover bool) ([]string, error) {
	filters, err := rtnl.Filters(ifindex, netlink.HANDLE_MIN_EGRESS)
	if err != nil {
		return nil, err
	}
	var effects []string
	for _, filter := range filters {
		effects = append(effects, effectsOf(filter)...)
		if inTakeover && matchesMAC(filter, nl.TCA_FLOWER_KEY_ETH_SRC, 0) {
			effects = append(effects, "goes by a MAC address")
		}
	}
	slices.Sort(effects)
	return slices.Compact(effects), nil
}

func effectsOf(filter rtnl.Filter) (effects []string) {
	options, isKnown := classifiers[filter.Kind]
	if !isKnown {
		return []string{"is of the kind " + filter.Kind}
	}
	if matchesMAC(filter, nl.TCA_FLOWER_KEY_ETH_DST, sourceMACOffset) {
		effects = append(effects, "goes by the destination MAC address")
	}
	if options.policer != 0 && filter.Options[options.policer] != nil {
		effects = append(effects, "has the action police")
	}
	actions, _ := rtnl.Attributes(filter.Options[options.actions], 0) // the kernel's own attributes always parse
	for _, action := range actions {
		attributes, _ := rtnl.Attributes(action, 0)
		kind := unix.ByteSliceToString(attributes[nl.TCA_ACT_KIND])
		if !slices.Contains(harmlessActions, kind) && !isMirror(kind, attributes[nl.TCA_ACT_OPTIONS]) {
			effects = append(effects, "has the action "+kind)
		}
	}
	return effects
}

// sourceMACOffset is counted from the IP header, as u32 counts.
const sourceMACOffset = -8

// matchesMAC reports whether a flower filter has some key, or a u32 filter reads what lies before some offset.
func matchesMAC(filter rtnl.Filter, flowerKey uint16, before int32) bool {
	if filter.Kind == "flower" {
		return filter.Options[flowerKey] != nil
	}
	selector := filter.Options[nl.TCA_U32_SEL]
	if filter.Kind != "u32" || selector == nil {
		return false
	}
	keys := nl.DeserializeTcU32Sel(selector).Keys
	return slices.ContainsFunc(keys, func(key nl.TcU32Key) bool { return key.Off < before })
}

func isMirror(kind string, options []byte) bool {
	const actionOffset = 20 // in struct tc_mirred, whose size the library has wrong
	attributes, _ := rtnl.Attributes(options, 0)
	parameters := attributes[nl.TCA_MIRRED_PARMS]
	if kind != "mirred" || len(parameters) < actionOffset+4 {
		return false
	}
	action := netlink.MirredAct(rtnl.Uint32(parameters[actionOffset:]))
	return action == netlink.TCA_EGRESS_MIRROR || action == netlink.TCA_INGRESS_MIRROR
}
