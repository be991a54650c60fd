package doctor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/rtnl"
)

// A chain is an nftables chain that filters what comes in.
type chain struct {
	family, table, name string
	drops               bool // by default
}

var nftFamilies = map[byte]string{unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6"}

func inputChains() (chains []chain, _ error) {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{})
	messages, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) { // the kernel has no nftables
		return nil, nil
	}
	is := func(attribute []byte, value uint32) bool {
		return len(attribute) == 4 && binary.BigEndian.Uint32(attribute) == value
	}
	for _, message := range messages {
		attributes, _ := rtnl.Attributes(message, nl.SizeofNfgenmsg)
		hook, _ := rtnl.Attributes(attributes[unix.NFTA_CHAIN_HOOK], 0)
		word := func(kind uint16) string { return unix.ByteSliceToString(attributes[kind]) }
		if family := nftFamilies[message[0]]; family != "" && is(hook[unix.NFTA_HOOK_HOOKNUM], unix.NF_INET_LOCAL_IN) && word(unix.NFTA_CHAIN_TYPE) == "filter" {
			const drop = 0
			chains = append(chains, chain{family, word(unix.NFTA_CHAIN_TABLE), word(unix.NFTA_CHAIN_NAME), is(attributes[unix.NFTA_CHAIN_POLICY], drop)})
		}
	}
	return chains, err
}

// checkFirewall does not interpret rules. The daemon's proofs are the test, and without them a chain can only be suspected.
func (e *Exam) checkFirewall() error {
	chains, err := inputChains()
	_, unproven := e.linkWith(func(l api.Link) bool { return strings.Contains(l.Reason, "firewall") })
	_, unheard := e.linkWith(func(l api.Link) bool { return l.Code == api.CodeNoHello })
	if e.status != nil && len(e.status.Links) > 0 && !unproven && !unheard {
		return err
	}
	for _, c := range chains {
		var fixes []string
		for _, opening := range e.openings(c.family) {
			fixes = append(fixes, fmt.Sprintf("nft 'insert rule %s %s %s %s accept'", c.family, c.table, c.name, opening))
		}
		level := api.LevelWarning
		if unproven {
			level = api.LevelProblem
		} else if !c.drops && e.status == nil {
			level = api.LevelNote
		}
		if fixes != nil {
			e.found(level, "firewall", strings.Join(fixes, "; "), "the firewall's chain %s %s %s may drop nicd's messages, or links that arrive by a backup port", c.family, c.table, c.name)
		}
	}
	if legacy := readAll("/proc/net", "ip_tables_names", "ip6_tables_names"); strings.Contains(fmt.Sprint(legacy), "filter") {
		e.found(api.LevelWarning, "firewall", `let in what "nicd doctor --plan" lists`, "iptables-legacy has a filter table, which may drop links that arrive by a backup port")
	}
	if unproven && chains == nil {
		e.found(api.LevelWarning, "firewall", `compare the MTUs of the switch ports, and run "nicd doctor" on the peer`, "a backup drops full-size packets, and no nftables chain here explains it")
	}
	return err
}

// openings gives nftables matches for the cluster's traffic on any port, one for each IP version that a family has.
func (e *Exam) openings(family string) (matches []string) {
	for _, version := range []string{"ip", "ip6"} {
		var devices, own, peers []string
		for path := range e.view.PathIDs() {
			pair := e.view.Paths[path]
			port, remote := e.ports[pair.Local], e.view.Remote(path).Address
			if remote.Is4() != (version == "ip") || port.Device == "" {
				continue
			}
			source := netip.PrefixFrom(remote, remote.BitLen())
			if port.Subnet.Contains(remote) {
				source = port.Subnet
			}
			devices, own, peers = append(devices, `"`+port.Device+`"`), append(own, e.view.Local(path).Address.String()), append(peers, source.String())
		}
		if devices != nil && (family == version || family == "inet") {
			matches = append(matches, fmt.Sprintf("iifname %s %s saddr %s %[2]s daddr %[4]s", set(devices), version, set(withoutCovered(peers)), set(own)))
		}
	}
	return matches
}

// withoutCovered drops the addresses that a subnet in the list covers, since nftables refuses a set whose members overlap.
func withoutCovered(members []string) []string {
	members = slices.Compact(slices.Sorted(slices.Values(members)))
	subnets := slices.DeleteFunc(slices.Clone(members), func(m string) bool { return netip.MustParsePrefix(m).IsSingleIP() })
	return slices.DeleteFunc(members, func(m string) bool {
		return slices.ContainsFunc(subnets, func(s string) bool {
			return s != m && netip.MustParsePrefix(s).Contains(netip.MustParsePrefix(m).Addr()) && !slices.Contains(subnets, m)
		})
	})
}

func set(members []string) string {
	return "{ " + strings.Join(slices.Compact(slices.Sorted(slices.Values(members))), ", ") + " }"
}
