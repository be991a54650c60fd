package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/api"
)

// A chain is an nftables chain that filters what the host receives or sends.
type chain struct {
	family, table, name string
	hook                nftables.ChainHook
	drops               bool // the chain's policy is to drop
}

var nftFamilies = map[nftables.TableFamily]string{
	nftables.TableFamilyINet: "inet",
	nftables.TableFamilyIPv4: "ip",
	nftables.TableFamilyIPv6: "ip6",
}

// filterChains lists the filter chains on the prerouting, input and output hooks.
func filterChains() (chains []chain, _ error) {
	all, err := new(nftables.Conn).ListChains()
	if errors.Is(err, unix.EPROTONOSUPPORT) || errors.Is(err, unix.EINVAL) { // the kernel has no nftables
		return nil, nil
	}
	for _, ch := range all {
		family := nftFamilies[ch.Table.Family]
		if family == "" || ch.Type != nftables.ChainTypeFilter || ch.Hooknum == nil || ch.Policy == nil {
			continue
		}
		switch *ch.Hooknum {
		case unix.NF_INET_PRE_ROUTING, unix.NF_INET_LOCAL_IN, unix.NF_INET_LOCAL_OUT:
			chains = append(chains, chain{
				family: family, table: ch.Table.Name, name: ch.Name,
				hook: *ch.Hooknum, drops: *ch.Policy == nftables.ChainPolicyDrop,
			})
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
