package doctor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/kernel/rtnl"
)

// A chain is an nftables chain that filters what the host receives or sends.
type chain struct {
	family, table, name string
	hook                uint32
	drops               bool // the chain's policy is to drop
}

var nftFamilies = map[byte]string{unix.NFPROTO_INET: "inet", unix.NFPROTO_IPV4: "ip", unix.NFPROTO_IPV6: "ip6"}

func filterChains() (chains []chain, _ error) {
	request := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETCHAIN, unix.NLM_F_DUMP)
	request.AddData(&nl.Nfgenmsg{})
	messages, err := request.Execute(unix.NETLINK_NETFILTER, 0)
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) { // the kernel has no nftables
		return nil, nil
	}
	for _, message := range messages {
		attributes, _ := rtnl.Attributes(message, nl.SizeofNfgenmsg)
		hook, _ := rtnl.Attributes(attributes[unix.NFTA_CHAIN_HOOK], 0)
		word := func(kind uint16) string { return unix.ByteSliceToString(attributes[kind]) }
		number, policy := hook[unix.NFTA_HOOK_HOOKNUM], attributes[unix.NFTA_CHAIN_POLICY]
		if nftFamilies[message[0]] == "" || word(unix.NFTA_CHAIN_TYPE) != "filter" || len(number) != 4 ||
			len(policy) != 4 {
			continue
		}
		const drop = 0
		ch := chain{
			family: nftFamilies[message[0]], table: word(unix.NFTA_CHAIN_TABLE), name: word(unix.NFTA_CHAIN_NAME),
			hook: binary.BigEndian.Uint32(number), drops: binary.BigEndian.Uint32(policy) == drop,
		}
		switch ch.hook {
		case unix.NF_INET_PRE_ROUTING, unix.NF_INET_LOCAL_IN, unix.NF_INET_LOCAL_OUT:
			chains = append(chains, ch)
		}
	}
	return chains, err
}

// checkFirewall finds chains that may drop nicd's messages, without interpreting their rules. The daemon's messages are
// the test, so without a daemon a chain can only be suspected. Detoured traffic needs no opening, since the firewall
// sees that traffic on its home port.
func (c *Checker) checkFirewall() error {
	chains, err := filterChains()
	_, unproven := c.linkWith(func(l api.Link) bool { return strings.Contains(l.Reason, "firewall") })
	if !unproven && c.peersAnswer() {
		return err
	}
	for _, ch := range chains {
		level := api.LevelWarning
		if unproven {
			level = api.LevelProblem
		} else if !ch.drops && c.status == nil {
			level = api.LevelNote
		}
		if fix := c.openChain(ch); fix != "" && (level != api.LevelNote || ch.hook == unix.NF_INET_LOCAL_IN) {
			c.found(level, "firewall", fix,
				"the firewall's chain %s %s %s may drop nicd's messages", ch.family, ch.table, ch.name)
		}
	}
	legacy := readAll("/proc/net", "ip_tables_names", "ip6_tables_names")
	if strings.Contains(fmt.Sprint(legacy), "filter") {
		c.found(api.LevelWarning, "firewall", `let in what "nicd doctor --plan" lists`,
			"iptables-legacy has a filter table, which may drop nicd's messages")
	}
	if unproven && chains == nil {
		c.found(api.LevelWarning, "firewall", `compare the MTUs of the switch ports, and run "nicd doctor" on the peer`,
			"a backup drops full-size packets, and no nftables chain here explains it")
	}
	return err
}

// peersAnswer reports whether a daemon is running, and gets through to its peers by both UDP and TCP. A stateful
// firewall takes each daemon's datagrams for answers to the other's, so a closed port may stop only TCP.
func (c *Checker) peersAnswer() bool {
	_, isCutOff := c.linkWith(func(l api.Link) bool {
		isUnheard := l.Code == api.CodeNoHello || l.Code == api.CodePeerQuiet
		return isUnheard || l.State == api.StateUp && slices.Contains(c.Unreachable, l.Peer)
	})
	return c.status != nil && len(c.status.Links) > 0 && !isCutOff
}

// openChain returns commands that let nicd's port through a chain, by the tool that owns the chain.
func (c *Checker) openChain(ch chain) string {
	var devices, commands []string
	for i, port := range c.ports {
		if port.Device != "" && (ch.family == "inet" || c.view.Self.Ports[i].Address.Is4() == (ch.family == "ip")) {
			devices = append(devices, port.Device)
		}
	}
	devices = slices.Compact(slices.Sorted(slices.Values(devices)))
	if ch.table == "firewalld" && ch.hook != unix.NF_INET_LOCAL_IN {
		return ""
	}
	for _, device := range devices {
		switch {
		case ch.table == "firewalld":
			commands = append(commands, openFirewalld(device, c.config.Port))
		case ch.family != "inet" && slices.Contains([]string{"INPUT", "OUTPUT", "PREROUTING"}, ch.name):
			commands = append(commands, openIptables(ch, device, c.config.Port)...)
		default:
			commands = append(commands, openNftables(ch, device, c.config.Port)...)
		}
	}
	return strings.Join(commands, "; ")
}

func openFirewalld(device string, port uint16) string {
	zone := fmt.Sprintf("$(firewall-cmd --get-zone-of-interface=%s 2>/dev/null || firewall-cmd --get-default-zone)",
		quote(device))
	return fmt.Sprintf(
		`for when in "" --permanent; do firewall-cmd $when --zone="%s" --add-port=%d/udp --add-port=%[2]d/tcp; done`,
		zone, port)
}

// openIptables and openNftables admit a connection's answers only if it is established, so a stranger gains nothing
// by sending from nicd's port.
func openIptables(ch chain, device string, port uint16) (commands []string) {
	program, direction := "iptables-nft", "-i"
	if ch.family == "ip6" {
		program = "ip6tables-nft"
	}
	if ch.hook == unix.NF_INET_LOCAL_OUT {
		direction = "-o"
	}
	matches := []string{"udp --dport %d", "tcp --dport %d", "tcp --sport %d -m conntrack --ctstate ESTABLISHED"}
	for _, match := range matches {
		commands = append(commands, fmt.Sprintf("%s -t %s -I %s %s %s -p %s -j ACCEPT",
			program, quote(ch.table), ch.name, direction, quote(device), fmt.Sprintf(match, port)))
	}
	return commands
}

func openNftables(ch chain, device string, port uint16) (commands []string) {
	direction := "iifname"
	if ch.hook == unix.NF_INET_LOCAL_OUT {
		direction = "oifname"
	}
	for _, match := range []string{"meta l4proto { tcp, udp } th dport %d", "tcp sport %d ct state established"} {
		rule := fmt.Sprintf(`insert rule %s %s %s %s "%s" %s accept`,
			ch.family, ch.table, ch.name, direction, device, fmt.Sprintf(match, port))
		commands = append(commands, "nft "+quote(rule))
	}
	return commands
}

// quote makes a text one word for a shell.
func quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }
