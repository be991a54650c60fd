package test

import (
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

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

func TestAFaultIsLocated(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3, Settings: quickFailback})
	from, to := c.a.Ports[0], c.b.Ports[0]
	want := func(near, far string) {
		t.Helper()
		c.await("the blame on "+near, func() bool {
			return c.link(from, to).Blame == near && (far == "" || c.link(to, from).Blame == far)
		})
	}
	c.must(from.Blackhole(lab.BothWays))
	want(api.BlameOwnPort, api.BlamePeerPort)
	sick, well := c.run(c.a, static, "health"), c.run(c.b, static, "health")
	if sick.status != 1 || !strings.HasPrefix(sick.stdout, "UNHEALTHY: eth0") || well.status != 0 {
		t.Errorf("health gave %+v on a, and %+v on b", sick, well)
	}
	if strict := c.run(c.b, static, "health", "--strict"); strict.status != 1 {
		t.Errorf("health --strict gave %+v", strict)
	}
	c.wantExit(c.b, 0, "unusable", "explain", "a")
	c.wantExit(c.b, 0, "eth0  eth1  eth0 to a/eth0 is silent", "explain", "a")
	c.wantExit(c.b, 2, "not a peer", "explain", "z")
	c.must(from.Blackhole(lab.Neither), c.AwaitHome(c.ctx))

	c.inFabric("bridge link set dev a-eth0 isolated on; bridge link set dev b-eth0 isolated on")
	want(api.BlameFabric, api.BlameFabric)
	c.inFabric("bridge link set dev a-eth0 isolated off")
	c.must(c.AwaitHome(c.ctx))

	c.b.Kill()
	c.must(to.Blackhole(lab.BothWays), c.b.Ports[1].Blackhole(lab.BothWays))
	want(api.BlamePeer, "")
}
