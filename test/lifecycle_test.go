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
