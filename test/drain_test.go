package test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/lab"
)

func TestADrainedCableCanBePulledWithoutLoss(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newProtectedCluster(t, lab.Spec{Nodes: 3, IPv6: ipv6})
		from, to := c.a.Ports[0], c.b.Ports[0]
		traffic := c.startTraffic(from, to)
		c.wantExit(c.c, 0, "a/eth0 - b/eth0  a/eth0 - b/eth0  a/eth1 - b/eth1", "drain", "b/eth0", "--dry-run")
		c.wantMoves(0)
		c.wantHeld()

		c.wantExit(c.c, 0, "drained: moved 2 links", "drain", "b/eth0", "--reason", "new cable")
		c.wantVia(from, to, "eth1")
		c.wantVia(from, c.c.Ports[0], "eth0")
		c.wantExit(c.a, 0, "new cable", "holds")
		c.wantExit(c.b, 0, `"held":true`, "status", "--json")
		c.wantExit(c.b, 0, "protected", "wait")
		traffic.leavesBy(c.a.Ports[1])

		c.must(to.Cut())
		c.wantExit(c.a, 0, "nothing changed", "drain", "b/eth0")
		c.wantExit(c.a, 1, "b/eth0 has no carrier", "undrain", "b/eth0")
		c.must(to.Plug(), c.Protect(c.ctx))
		c.wantExit(c.a, 0, "undrained: moved 2 links", "undrain", "b/eth0")
		c.wantVia(from, to, "eth0")
		c.wantExit(c.a, 0, "nothing changed", "undrain", "b/eth0")
		traffic.leavesBy(from)
		traffic.losesNothing()
	})
}

func TestARefusedSwitchLeavesEverythingAsItWas(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3})
	c.block(c.c, proofsFromA)
	c.wantExit(c.b, 1, "/eth0 cannot move off rank 0 (a/eth0): ", "switch", "--backup", "0")
	got := c.post(c.b, "", "switch", `{"backup": [0], "default": []}`)
	if !strings.Contains(got, `,"port":"a/eth0"}`+"\n409") {
		t.Errorf("POST /v1/switch gave %s", got)
	}
	c.wantExit(c.a, 1, "cannot move off", "drain", "a/eth0", "a/eth1")
	for words, args := range map[string][]string{
		"no rank 3":          {"switch", "--backup", "3"},
		"named twice":        {"switch", "--backup", "0", "--default", "0"},
		"names no rank":      {"switch"},
		`no port "eth7"`:     {"drain", "a/eth7"},
		`no node "d"`:        {"drain", "d/eth0"},
		`no rail "r9"`:       {"drain", "--rail", "r9"},
		"control characters": {"drain", "b/eth0", "--reason", "\x1b[2J"},
		"timeout":            {"pause", "--timeout", "-1s"},
	} {
		c.wantExit(c.a, 2, words, args...)
	}
	c.wantMoves(0)
	c.wantHeld()
	c.awaitLog(c.b, "refused to hold rank 0")

	// Forced, the hold yields for the one link that cannot move.
	c.wantExit(c.b, 0, "forced, although the link from a/eth0 to c/eth0", "switch", "--backup", "0", "--force")
	c.wantVia(c.a.Ports[0], c.b.Ports[0], "eth1")
	c.awaitCode(c.a.Ports[0], c.c.Ports[0], api.CodeHoldYielded)
}

func TestAHoldYieldsRatherThanCauseAnOutage(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: quickFailback})
	from, to := c.a.Ports[0], c.b.Ports[0]
	traffic := c.startTraffic(from, to)
	c.wantExit(c.a, 0, "switched", "switch", "--backup", "0, 1")
	c.must(c.Protect(c.ctx), c.b.Ports[1].Blackhole(lab.BothWays))
	c.awaitCode(from, to, api.CodeHoldYielded)
	traffic.recovers()
	c.awaitLog(c.a, "for want of another path")
	c.must(c.b.Ports[1].Blackhole(lab.Neither))
	c.awaitVia(from, to, "eth1")
}

func TestHoldsHaveOwnersAndSurviveAReboot(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: quickFailback})
	from, to := c.a.Ports[0], c.b.Ports[0]
	c.wantExit(c.a, 0, "drained", "drain", "b/eth0", "--owner", "alice")
	c.wantExit(c.b, 0, "drained", "drain", "a,b/eth0", "--owner", "bob")
	c.wantExit(c.a, 0, "nothing changed\nb/eth0 is still held by alice", "undrain", "b/eth0")

	// With the daemons gone and the kernel clean, the holds are only on the disk.
	for _, node := range c.Nodes {
		node.Kill()
		c.wantExit(node, 0, "", "cleanup", "--force", "--config", c.ConfigPath(), "--state-dir", node.StateDir())
	}
	c.must(c.Protect(c.ctx))
	c.awaitVia(from, to, "eth1")
	c.wantHeld("a/eth0 bob", "b/eth0 alice", "b/eth0 bob")

	c.wantExit(c.a, 0, "still held by alice", "undrain", "--rail", "r0", "--owner", "bob")
	c.wantVia(from, to, "eth1")
	c.wantExit(c.a, 0, "moved 1 link", "undrain", "b/eth0", "--owner", "alice")
	c.wantVia(from, to, "eth0")
}

func TestPause(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: quickFailback})
	from, to := c.a.Ports[0], c.b.Ports[0]
	traffic := c.startTraffic(from, to)
	c.wantExit(c.b, 0, "paused", "pause", "--reason", "firmware")
	c.wantExit(c.a, 0, "nothing changed", "pause")
	c.a.Kill()
	c.must(c.a.StartDaemon())
	c.awaitCode(from, to, api.CodePaused)
	r := c.run(c.a, static, "doctor", "--config", c.ConfigPath())
	if r.status != 1 || !strings.Contains(r.stdout, "fix: nicd resume") {
		t.Errorf("the doctor says %+v", r)
	}
	c.must(from.Cut())
	c.awaitCode(from, to, api.CodeNoPath)
	c.wantMoves(0)
	c.wantExit(c.a, 0, "paused on a, b, by operator", "holds") // a must reach b by another port
	if sent, err := c.a.Ports[1].Sent(); err != nil || sent > 1000 {
		t.Errorf("%d packets left by the backup: %v", sent, err)
	}
	c.wantExit(c.b, 0, "resumed", "resume")
	c.awaitVia(from, to, "eth1")
	traffic.recovers()
}

func TestANodeCatchesUpOnAPauseThatItForgotOrMissed(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	c.wantExit(c.a, 0, "paused", "pause")
	c.a.Kill()
	c.must(os.RemoveAll(c.a.StateDir()), c.a.StartDaemon())
	c.awaitLog(c.a, "caught up with b: automatic moves are paused by operator")
	c.wantExit(c.a, 0, "paused on a, b, by operator", "holds")

	c.b.Kill()
	c.wantExit(c.a, 0, "resumed", "resume", "--skip-down")
	c.must(c.b.StartDaemon())
	c.awaitLog(c.b, "caught up with a: automatic moves are resumed")
	c.wantExit(c.a, 0, "", "wait")
}

func TestANodeThatIsDownDoesNotStopMaintenance(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*cluster){
		"no daemon": func(c *cluster) { c.c.Kill() },
		"frozen":    func(c *cluster) { c.must(c.c.Process().Signal(syscall.SIGSTOP)) },
		"unplugged": func(c *cluster) { c.must(c.c.Ports[0].Cut(), c.c.Ports[1].Cut()) },
		"another key": func(c *cluster) {
			key := filepath.Join(c.Dir, "key")
			c.must(c.c.Stop(), os.Remove(key), clusterkey.Generate(key), c.c.StartDaemon())
			c.status(c.c)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newProtectedCluster(t, lab.Spec{Nodes: 3})
			fault(c)
			c.wantExit(c.a, 1, "; --skip-down goes on without c", "drain", "a/eth0")
			c.wantVia(c.a.Ports[0], c.b.Ports[0], "eth0")
			c.wantExit(c.a, 1, "own node", "drain", "c/eth0", "--skip-down")
			c.wantExit(c.a, 0, "left out, being down: c", "drain", "a/eth0", "c/eth0", "--skip-down")
			c.wantVia(c.a.Ports[0], c.b.Ports[0], "eth1")
			c.wantExit(c.b, 0, "no answer from c", "holds")
			c.wantHeld("a/eth0 operator")
		})
	}
}

func TestRuntimesVote(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3, Settings: noFailback})
	from, to := c.a.Ports[0], c.b.Ports[0]
	traffic := c.startTraffic(from, to)
	voter := c.attach(c.b, hdc.Options{Votes: true})
	c.attach(c.c, hdc.Options{Group: "elsewhere", Addresses: addressesOf(c.c.Ports[1], c.b.Ports[1]), Votes: true})

	drain := c.start(c.c, static, "drain", "a/eth0")
	vetoed := c.awaitBallot(voter)
	c.awaitRow(voter, 0, hdc.Ready, hdc.BackupPort, hdc.Held)
	voter.Vote(vetoed.Ballot, false)
	drain.next(fmt.Sprintf("node b: rank 1 of group:default (process %d) voted no", os.Getpid()))
	c.awaitVia(from, to, "eth0")

	// The target path dies while the ballot is open.
	drain = c.start(c.c, static, "drain", "a/eth0")
	ballot := c.awaitBallot(voter).Ballot
	c.awaitSwitch(c.a, api.SwitchInDoubt)
	c.must(c.b.Ports[1].Cut())
	c.awaitVia(from, to, "eth0")
	voter.Vote(ballot, true)
	drain.next("b/eth1 has no carrier")
	c.must(c.b.Ports[1].Plug(), c.Protect(c.ctx))
	traffic.recovers()

	voter.Vote(vetoed.Ballot, true) // too late for that switch, and no use to the next
	c.wantExit(c.c, 3, "did not vote in time; --force", "drain", "a/eth0", "--timeout", "3s")
	c.awaitVia(from, to, "eth0")
	c.wantHeld()
	c.wantExit(c.c, 0, "forced, although rank 1", "drain", "a/eth0", "--timeout", "3s", "--force")
	c.wantHeld("a/eth0 operator")

	undrain := c.start(c.c, static, "undrain", "a/eth0")
	voter.Vote(c.awaitBallot(voter).Ballot, true)
	undrain.next("undrained")
	c.wantVia(from, to, "eth0")
	traffic.losesNothing()
}

func TestConcurrentRequestsAreSerialised(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3, Settings: "[switch]\ntimeout = \"30s\"\n"})
	traffic := c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	// Each of the first two would be fine alone, but together they leave the link from a to b no path.
	drains := []*program{
		c.start(c.a, static, "drain", "a/eth0"),
		c.start(c.b, static, "drain", "b/eth1"),
		c.start(c.c, static, "pause"),
	}
	first, second, third := drains[0].wait(), drains[1].wait(), drains[2].wait()
	if first+second != 1 || third != 0 || len(c.held()) != 1 {
		t.Errorf("got:\n%s%s%s", drains[0].output.String(), drains[1].output.String(), drains[2].output.String())
	}
	traffic.losesNothing()
}

func TestCallersNeedTheRight(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: "admin_group = \"4001\"\nattach_group = \"users\"\n"})
	c.must(os.Chmod(c.Dir, 0o755), os.Chmod(filepath.Dir(static), 0o755))
	const (
		nobody = "setpriv --reuid 5000 --regid 5000 --clear-groups"
		job    = "setpriv --reuid 5001 --regid 5001 --groups users"
		other  = "setpriv --reuid 5002 --regid users --clear-groups"
		admin  = "setpriv --reuid 5003 --regid 5003 --groups 17,4001"
	)
	as := func(user, args string) *program {
		return c.start(c.a, "sh", "-c", "exec "+user+" "+static+" "+args)
	}
	as(nobody, "holds").next("no holds")
	as(nobody, "hdc --rank 0").next("permission denied: user 5000 is neither root nor in the attach_group")
	forAdmins := []string{"drain a/eth0", "undrain a/eth0", "switch --backup 0", "switch --resolve", "pause", "resume"}
	for _, args := range forAdmins {
		as(job, args).next("permission denied: user 5001 is neither root nor in the admin_group")
	}
	got := c.post(c.a, nobody, "commands", `{"rank": 0, "command": "switch", "backup": [0]}`)
	if !strings.HasSuffix(got, "403") {
		t.Errorf("POST /v1/commands gave %s", got)
	}
	c.wantMoves(0)

	const ownGroup = "hdc --rank 0 --group train --addresses 10.0.0.1,10.0.0.2"
	as(job, ownGroup).commit("0=backup")
	as(other, ownGroup).commit("0=default")
	c.wantHeld("a/eth0 group:5001/train")

	// A job's hold does not block maintenance.
	as(admin, "drain a/eth1").next("drained")
	c.wantVia(c.a.Ports[0], c.b.Ports[0], "eth0")
}
