package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/lab"
)

// finding waits for the doctor to report a finding, and for the exit status that goes with the finding's level.
func (c *cluster) finding(node *lab.Node, level, check string) (found api.Finding) {
	c.t.Helper()
	c.await(fmt.Sprintf("a %s about %s", level, check), func() bool {
		r := c.run(node, static, "doctor", "--json", "--config", c.ConfigPath())
		var report struct{ Findings []api.Finding }
		c.must(json.Unmarshal([]byte(r.stdout), &report))
		at := slices.IndexFunc(report.Findings, func(f api.Finding) bool {
			return f.Level == level && f.Check == check
		})
		if at >= 0 {
			found = report.Findings[at]
		}
		return at >= 0 && (level != api.LevelProblem || r.status == 1)
	})
	return found
}

func TestTheDoctorsFixOpensTheFirewall(t *testing.T) {
	const nft = `nft 'table inet site { chain guard { type filter hook %s priority 0; policy drop;
		meta l4proto icmpv6 accept; }; }'`
	firewalls := map[string]string{
		"input":      fmt.Sprintf(nft, "input"),
		"prerouting": fmt.Sprintf(nft, "prerouting"),
		"output":     fmt.Sprintf(nft, "output"),
		"iptables": `iptables-nft -P INPUT DROP; ip6tables-nft -P INPUT DROP
			ip6tables-nft -A INPUT -p ipv6-icmp -j ACCEPT`,
	}
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		for name, firewall := range firewalls {
			t.Run(name, func(t *testing.T) {
				c := newCluster(t, lab.Spec{IPv6: ipv6})
				c.shell(c.b, "%s", firewall)
				c.finding(c.b, api.LevelWarning, "firewall")
				c.must(c.a.StartDaemon(), c.b.StartDaemon())
				c.awaitCode(c.b.Ports[0], c.a.Ports[0], api.CodeNoHello)
				level := api.LevelWarning
				if name == "output" { // the daemon is told of each drop
					level = api.LevelProblem
				}
				c.shell(c.b, "%s", c.finding(c.b, level, "firewall").Fix)
				c.must(c.Protect(c.ctx))
				for _, node := range c.Nodes {
					c.wantExit(node, 0, "drained", "drain", node.Name+"/eth0")
				}
				r := c.run(c.b, static, "doctor", "--config", c.ConfigPath())
				if r.status != 0 || strings.Contains(r.stdout, "firewall") {
					t.Errorf("after the fix: %+v", r)
				}
			})
		}
	})
}

func TestTheDoctorFindsFaultsOfTheHost(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	c.shell(c.a, `ip rule add lookup 7450
		tc qdisc add dev eth0 clsact; tc filter add dev eth0 egress bpf bytecode '1,6 0 0 0'`)
	c.must(c.a.Ports[1].Cut())
	before := c.kernelState(c.a)
	c.finding(c.a, api.LevelProblem, "rules")
	c.finding(c.a, api.LevelWarning, "tc")
	c.finding(c.a, api.LevelProblem, "port")
	c.awaitKernel(c.a, before)
}

func TestTheDoctorFindsAnUnlistedPortThatAnswersARP(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Topology: lab.Flat})
	unlisted := c.b.Ports[1]
	c.b.Ports = c.b.Ports[:1]
	c.must(c.WriteConfig(c.Config()), c.b.NewPort(0, "office", "192.0.2.1/24").Install())
	c.shell(c.b, "sysctl -qw net.ipv4.conf.all.arp_ignore=0 net.ipv4.conf.eth1.arp_ignore=0; "+
		"ip address add %s/32 dev eth1", unlisted.Address.Next())
	wantWarnings := func(want int) {
		t.Helper()
		c.await(fmt.Sprintf("%d warnings about ARP", want), func() bool {
			r := c.run(c.b, static, "doctor", "--config", c.ConfigPath())
			return r.status == 0 && strings.Count(r.stdout, "may answer ARP") == want
		})
	}
	wantWarnings(1)
	c.must(unlisted.Cut())
	wantWarnings(0)
	c.must(unlisted.Plug())
	c.shell(c.b, "%s; sysctl -qw net.ipv4.conf.office.arp_ignore=1", c.finding(c.b, api.LevelWarning, "arp").Fix)
	wantWarnings(0)
	c.must(c.Protect(c.ctx))
}

func TestThePlanIsWhatHappens(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Topology: lab.Flat})
	c.shell(c.a, "sysctl -qw net.ipv4.conf.all.rp_filter=1")
	const state = `sysctl -a 2>/dev/null | grep '^net.ipv..conf' | tr -d ' '
		ip rule | sed 's/\tfrom all//; s/ proto 74//; s/^/rule /'`
	before := c.shell(c.a, "%s", state)
	plan := c.shell(c.a, "%s doctor --plan --config %s", static, c.ConfigPath())
	c.must(c.Protect(c.ctx))
	changes := 0
	for line := range strings.Lines(c.shell(c.a, "%s", state)) {
		line = strings.TrimSpace(line)
		if strings.Contains(before, line) {
			continue
		}
		changes++
		if !strings.Contains(plan, line) {
			t.Errorf("the plan lacks %q:\n%s", line, plan)
		}
	}
	if changes < 6 || !strings.Contains(plan, "UDP port 7471") {
		t.Errorf("%d changes, for the plan:\n%s", changes, plan)
	}
}

func TestTheDoctorComparesTheNodes(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	c.must(c.WriteConfig(strings.Replace(c.Config(), "rank = 1", "rank = 2", 1)))
	c.reload(c.b)
	c.finding(c.a, api.LevelProblem, "configuration")
	key := filepath.Join(c.Dir, "key")
	c.must(os.Remove(key), clusterkey.Generate(key))
	c.reload(c.b)
	c.finding(c.a, api.LevelProblem, "key")
}

func TestDoctorAndExplainNameWhatIsAmiss(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3})
	whole := c.Config()
	c.must(c.WriteConfig(withoutLastNode(whole)))
	c.reload(c.a)
	c.awaitOutput(c.a, 0, `"config_differs":true`, "explain", "b", "--json")
	c.must(c.a.Ports[1].SetDown())
	r := c.run(c.a, static, "doctor", "--config", c.ConfigPath())
	if !strings.Contains(r.stdout, "eth1 is administratively down") {
		t.Errorf("the doctor says %+v", r)
	}
}
