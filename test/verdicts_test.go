package test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

func (c *cluster) awaitOutput(node *lab.Node, status int, words string, args ...string) {
	c.t.Helper()
	var last result
	err := lab.Await(c.ctx, func() bool {
		last = c.run(node, static, args...)
		return last.status == status && strings.Contains(last.stdout, words)
	})
	if err != nil {
		c.t.Fatalf("nicd %v: got %+v, want status %d and %q", args, last, status, words)
	}
}

func TestADeadSwitchFailsNoNodesHealth(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 4})
	c.Nodes[3].Kill()
	c.awaitCode(c.a.Ports[0], c.Nodes[3].Ports[0], api.CodePeerQuiet)
	running := c.Nodes[:3]
	for _, node := range c.Nodes {
		c.must(node.Ports[0].Cut())
	}
	for _, node := range running {
		c.awaitOutput(node, 0, "on a backup", "health")
	}
	c.awaitOutput(c.a, 0, "look at their switch", "status", "--cluster")

	c.must(c.b.Ports[0].Plug(), c.c.Ports[0].Plug())
	c.awaitOutput(c.a, 1, "eth0 has no carrier", "health")
	c.awaitOutput(c.b, 0, "healthy", "health")
}

func TestPortsOnOneCableAreNoBackupForEachOther(t *testing.T) {
	t.Parallel()
	for name, second := range map[string]string{
		"a second address": "ip address add 10.0.7.1/16 dev eth0",
		"a macvlan":        "ip link add second link eth0 up type macvlan; ip address add 10.0.7.1/16 dev second",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, lab.Spec{Topology: lab.Flat})
			c.must(c.a.Ports[1].Remove())
			c.shell(c.a, "%s", second)
			entry := fmt.Sprintf("[[node]]\nname = 'a'\nport = [{ address = '%s' }, { address = '10.0.7.1' }]\n",
				c.a.Ports[0].Address)
			c.must(c.WriteConfig("key_file = 'key'\n"+entry+c.Entry(c.b)), c.a.StartDaemon(), c.b.StartDaemon())
			for _, ends := range [][2]*lab.Port{{c.a.Ports[0], c.b.Ports[0]}, {c.b.Ports[0], c.a.Ports[0]}} {
				c.await("a standby, and the shared cable named", func() bool {
					link := c.link(ends[0], ends[1])
					return link.Standby != "" && !link.Protected && strings.Contains(link.Reason, "share one cable")
				})
			}
		})
	}
}

func TestAMuchSlowerPortIsALastResort(t *testing.T) {
	t.Parallel()
	speeds := map[int]string{0: `speed = "100Gbit"`, 1: `speed = "100Gbit"`, 2: `speed = "1Gbit"`}
	c := newProtectedCluster(t, lab.Spec{Rails: 3, PortKeys: speeds})
	from, to := c.a.Ports[0], c.b.Ports[0]
	// The queue delays the fast backup's probes by some milliseconds.
	c.shell(c.a, "tc qdisc add dev eth1 root tbf rate 20mbit burst 3000 limit 8000")
	_, err := c.StartUDP(c.a.Ports[1], c.b.Ports[1], lab.UDPOptions{Interval: 400 * time.Microsecond, Size: 1200})
	c.must(err)
	c.awaitOutput(c.a, 0, "a last resort, with 1Gbit against 100Gbit", "explain", "b")
	c.await("many probes by way of the queue", func() bool { return c.status(c.a).Ports[1].Probes.Timed > 20 })
	c.await("the fast standby", func() bool { return c.link(from, to).Standby == "eth1" })
}

func TestALinkLeavesALastResortOnceAFastBackupWorks(t *testing.T) {
	t.Parallel()
	speeds := map[int]string{0: `speed = "100Gbit"`, 1: `speed = "100Gbit"`, 2: `speed = "1Gbit"`}
	c := newProtectedCluster(t, lab.Spec{Rails: 3, PortKeys: speeds, Settings: quickFailback})
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startTraffic(from, to)
	c.must(c.a.Ports[1].Cut(), from.Cut())
	c.awaitVia(from, to, "eth2")
	streams.recovers()
	c.must(c.a.Ports[1].Plug())
	c.awaitVia(from, to, "eth1")
	streams.losesNothing()
}

func TestNodesWithManyIPv6PortsMeet(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Rails: 32, IPv6: true})
	c.Binary = static // for speed
	c.must(c.Protect(c.ctx))
}

func TestTheStatusNamesACauseOnThisHost(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		spec          lab.Spec
		script, cause string
	}{
		"a missing route": {routed4, "ip route delete 10.0.0.0/16", "eth0 to b/eth0 has no route"},
		"a firewall": {
			rails4, "nft 'table inet t { chain out { type filter hook output priority 0; oifname eth0 drop; }; }'",
			"this host's firewall drops",
		},
		"a stuck queue": {
			rails4, "tc qdisc add dev eth0 root tbf rate 8bit burst 1600 limit 1mb",
			"a transmit queue of eth0 is stuck",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newProtectedCluster(t, test.spec)
			c.shell(c.a, "%s", test.script)
			c.awaitOutput(c.a, 0, test.cause, "status")
		})
	}
}

// The classes of an HTB stand in for a NIC's rings, which take flows by a hash.
func TestOneStuckRingOfManyIsNamed(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	c.shell(c.a, `tc qdisc add dev eth0 root handle 1: htb default 1
		for ring in 1 2; do tc class add dev eth0 parent 1: classid 1:$ring htb rate 10gbit quantum 1514; done
		tc qdisc add dev eth0 parent 1:2 tbf rate 8bit burst 1600 limit 1mb
		tc filter add dev eth0 parent 1: protocol ip u32 match ip sport 0 3 flowid 1:2`)
	c.awaitOutput(c.a, 0, "a transmit queue of eth0 is stuck", "status")
}

func TestAMissingCapabilityIsNamed(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	for _, command := range []string{"run", "doctor"} {
		got := c.run(c.a, "setpriv", "--bounding-set=-bpf,-sys_admin", static, command, "--config", c.ConfigPath())
		if got.status != 1 || !strings.Contains(got.stdout+got.stderr, "lacks CAP_BPF") {
			t.Errorf("%s: got %+v", command, got)
		}
	}
}

// In a container, /proc/sys is read-only.
func TestTheDaemonNeedsNoSysctl(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	const readOnly = `mount --bind /proc/sys /proc/sys; mount -o remount,bind,ro /proc/sys; exec "$@"`
	c.start(c.a, "unshare", "--mount", "sh", "-ec", readOnly, "sh",
		static, "run", "--config", c.ConfigPath(), "--state-dir", c.a.StateDir())
	c.must(c.b.StartDaemon(), c.a.AwaitProtected(c.ctx), c.b.AwaitProtected(c.ctx))
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startTraffic(from, to)
	c.must(from.Cut())
	c.awaitVia(from, to, "eth1")
	streams.flows()
}

func TestProbesHaveTheDSCPAndThePriorityOfTheirClass(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: "[detect]\ndscp = 26\n"})
	c.shell(c.a, `nft 'table inet t { chain out { type filter hook output priority 0
		udp dport 7471 ip dscp 26 meta priority 0:3 counter accept; udp dport 7471 counter; }; }'`)
	var counts [][]string
	c.await("a probe", func() bool {
		counts = regexp.MustCompile(`packets (\d+)`).FindAllStringSubmatch(c.shell(c.a, "nft list table inet t"), -1)
		return counts[0][1] != "0" || counts[1][1] != "0"
	})
	if counts[1][1] != "0" {
		t.Errorf("%s packets were of another class", counts[1][1])
	}
}

func TestTheLogIsInOrder(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	c.must(c.a.Ports[0].Cut())
	c.awaitVia(c.a.Ports[0], c.b.Ports[0], "eth1")
	c.wantExit(c.a, 0, "nothing changed", "reload")
	c.awaitLog(c.a, "has no carrier")
	c.awaitLog(c.a, "nothing changed")
	log := c.a.Log()
	const stamp = len(time.DateTime + ".000")
	byTime := func(a, b string) int { return strings.Compare(a[:stamp], b[:stamp]) }
	if !slices.IsSortedFunc(slices.Collect(strings.Lines(log)), byTime) ||
		strings.Index(log, "has no carrier") > strings.Index(log, "nothing changed") {
		t.Error("the entries are out of order")
	}
}
