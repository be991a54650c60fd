package test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/lab"
)

func TestKillsRestartsAndUpgradesOnABackupLoseNothing(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newProtectedCluster(t, lab.Spec{IPv6: ipv6, Settings: quickFailback})
		from, to := c.a.Ports[0], c.b.Ports[0]
		streams := c.startTraffic(from, to)
		c.must(from.SetDown())
		c.awaitVia(from, to, "eth1")
		streams.flows()

		for round, nodes := range slices.Repeat([][]*lab.Node{{c.a}, {c.b}, {c.a, c.b}, {c.b, c.a}, {c.a}}, 3) {
			c.Binary = []string{static, racing}[round%2] // another build
			for _, node := range nodes {
				if round%5 < 4 {
					node.Kill()
				} else {
					c.must(node.Stop())
				}
			}
			streams.losesNothing()
			for _, node := range nodes {
				c.must(node.StartDaemon())
			}
			c.awaitCode(to, from, api.CodePeerPortDown)
			c.awaitVia(from, to, "eth1")
			streams.losesNothing()
		}
		c.wantMoves(0)
		if count := c.programs(c.a.Ports[1]); count != 2 {
			t.Errorf("%d programs, want one on each hook", count)
		}

		c.must(from.SetUp(), c.AwaitHome(c.ctx))
		streams.leavesBy(from)
		streams.losesNothing()
	})
}

func TestAFaultWhileADaemonIsDownIsMendedWhenItStarts(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startTraffic(from, to)
	c.a.Kill()
	c.must(from.Blackhole(lab.BothWays))
	c.awaitCode(to, from, api.CodeSilent)
	c.must(c.a.StartDaemon())
	c.awaitVia(from, to, "eth1")
	streams.recovers()
}

func TestAPeerWithoutNicdIsLeftAlone(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newCluster(t, lab.Spec{Nodes: 3, IPv6: ipv6})
		from, to := c.a.Ports[0], c.c.Ports[0]
		steered := func() bool {
			return strings.Contains(c.fallbackRoutes(c.a), to.Address.String())
		}
		c.must(c.a.StartDaemon(), c.b.StartDaemon())
		c.wantExit(c.a, 0, "1 peer absent", "wait", "--peers", "b", "--timeout", "50s")
		streams := c.startTraffic(from, to)
		c.wantExit(c.a, 3, "no nicd on c has said hello", "wait", "--timeout", "3s")
		c.wantExit(c.a, 2, `"z" is not a peer`, "wait", "--peers", "z")
		streams.losesNothing()
		if status := c.status(c.a); !status.Protected || c.link(from, to).State != api.StateAbsent || steered() {
			t.Errorf("an absent peer counts for something: %+v", status)
		}
		if log := c.a.Log(); strings.Contains(log, " c ") {
			t.Errorf("an absent peer is in the log:\n%s", log)
		}

		c.must(c.Protect(c.ctx))
		c.await("routes to c", steered)

		// nicd is removed from c, which does not tell its peers.
		c.must(c.c.Stop())
		c.wantExit(c.c, 0, "", "cleanup", "--state-dir", c.c.StateDir(), "--force")
		c.awaitLog(c.a, "nicd is gone from c")
		c.await("the routes to c to go", func() bool { return !steered() })
		streams.flows()
	})
}

func TestAPeerWithAnotherKeyIsNotTrusted(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	c.must(c.a.StartDaemon())
	c.awaitLog(c.a, "started")
	key := filepath.Join(c.Dir, "key")
	c.must(os.Remove(key), clusterkey.Generate(key), c.b.StartDaemon())
	c.awaitCode(c.a.Ports[0], c.b.Ports[0], api.CodeKeyMismatch)
	c.awaitLog(c.b, "messages from a fail authentication")
	if routes := c.fallbackRoutes(c.a); routes != "" {
		t.Errorf("steering toward a stranger:\n%s", routes)
	}

	c.must(c.a.Process().Signal(syscall.SIGHUP), c.Protect(c.ctx))
}

func TestASecondDaemonIsRefused(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	other := filepath.Join(c.Dir, "other")
	run := []string{"run", "--config", c.ConfigPath(), "--state-dir", other}
	c.wantExit(c.a, 1, "already running in this network namespace", append(run, "--run-dir", other)...)
	c.wantExit(c.a, 1, "already running", "cleanup")
	c.must(c.b.Stop())
	c.wantExit(c.b, 1, "another nicd is using", append(run, "--run-dir", c.a.RunDir())...)
	c.must(c.Protect(c.ctx))
}

func TestReload(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Nodes: 3, Settings: "[failback]\nhold_down = \"1h\""})
	whole := c.Config()
	withoutC := whole[:strings.LastIndex(whole, "[[node]]")]
	reload := func(config, words string) {
		t.Helper()
		c.must(c.WriteConfig(config))
		for _, node := range []*lab.Node{c.a, c.b} {
			before := strings.Count(node.Log(), words)
			c.must(node.Process().Signal(syscall.SIGHUP))
			c.await(words, func() bool { return strings.Count(node.Log(), words) > before })
		}
	}
	from, to := c.a.Ports[0], c.b.Ports[0]
	c.must(c.WriteConfig(withoutC), c.a.StartDaemon(), c.b.StartDaemon())
	c.wantExit(c.a, 0, "", "wait", "--timeout", "50s")
	streams := c.startTraffic(from, to)
	c.must(from.Cut())
	c.awaitVia(from, to, "eth1")
	streams.flows()

	reload("colour = 1\n"+withoutC, "keeping the old configuration: "+c.ConfigPath()+": line 1: colour: unknown key")
	reload(withoutC+"[network]\nport = 7000", "keeping the old configuration: network.port")
	reload(withoutC, "reloaded: nothing changed")
	c.shell(c.a, "ip rule add priority 500 lookup 500")
	c.shell(c.b, "ip rule add priority 500 lookup 500")
	reload(withoutC+"[network]\ntable_base = 450", "keeping the old configuration: network.table_base")
	reload(whole+"[network]\ntable_base = 9000\nrule_priority = 200", "reloaded as node")
	c.awaitVia(from, to, "eth1")
	streams.losesNothing()
	c.wantMoves(1)
	if left := c.shell(c.a, "ip rule; ip route show table all"); strings.Contains(left, " 7499") {
		t.Errorf("the old tables are still in use:\n%s", left)
	}

	c.must(c.c.StartDaemon())
	c.awaitVia(from, c.c.Ports[0], "eth1")
}

func TestReloadsLeakNothing(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	c.Binary = static // for speed
	c.must(c.Protect(c.ctx))
	churn := c.start(c.a, "sh", "-c", "while ip link add x0 type veth peer name x1 && ip link delete x0; do :; done")
	for round := range 100 {
		c.must(c.WriteConfig(c.Config() + []string{"[detect]\ndscp = 26", ""}[round%2]))
		c.reload(c.a)
	}
	churn.kill()
	c.wantMoves(0)
	c.must(c.Protect(c.ctx))

	// Node b has not been reloaded, and is the baseline. A leak of one for each reload would exceed the margins.
	var descriptors, goroutines [2]int
	for i, node := range c.Nodes {
		descriptors[i] = strings.Count(c.shell(node, "ls /proc/%d/fd", node.Process().Pid), "\n")
		c.must(node.Process().Signal(syscall.SIGQUIT))
		c.awaitLog(node, ").runSlowEvents") // a frame of the goroutine dump
		node.Kill()
		goroutines[i] = strings.Count(node.Log(), "\ngoroutine ")
	}
	if descriptors[0] > descriptors[1]+20 || goroutines[0] > goroutines[1]+50 || goroutines[1] == 0 {
		t.Errorf("a and b have %v descriptors and %v goroutines", descriptors, goroutines)
	}
}

func TestARestartKeepsTheRedirectFromACablePulledMeanwhile(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startTraffic(from, to)
	c.a.Kill()
	c.must(from.Cut())
	c.awaitCode(to, from, api.CodeSilent)
	streams.recovers()
	c.must(c.a.StartDaemon())
	c.awaitCode(to, from, api.CodePeerPortDown)
	streams.losesNothing()
}

func TestALinkThatTheKernelMovedWhileTheDaemonWasDownIsAdopted(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		faults := map[string]func(*lab.Port) error{"admin down": (*lab.Port).SetDown, "removed": (*lab.Port).Remove}
		for name, fault := range faults {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				c := newProtectedCluster(t, lab.Spec{IPv6: ipv6})
				from, to := c.a.Ports[0], c.b.Ports[0]
				streams := c.startTraffic(from, to)
				c.a.Kill()
				c.must(fault(from))
				c.awaitCode(to, from, api.CodeSilent)
				c.wantExit(c.a, 1, "1 link on a backup", "cleanup", "--state-dir", c.a.StateDir())
				c.must(c.a.StartDaemon())
				c.awaitCode(to, from, api.CodePeerPortDown)
				streams.recovers()
				c.startTraffic(from, to).losesNothing()
			})
		}
	})
}
