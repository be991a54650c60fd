package test

import (
	"os"
	"syscall"
	"testing"

	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

const patientSwitch = "[switch]\ntimeout = \"40s\"\n"

func TestKillingARuntimeAtEachStep(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: noFailback + patientSwitch})
	from, to := c.a.Ports[0], c.b.Ports[0]
	traffic := c.startTraffic(from, to)
	steps := [][2]string{
		{"switch 0=backup", "plan-switch"},
		{"wait", "wait-result"},
		{"all-switched", "switch-success"},
	}
	for count, via := range []string{"eth0", "eth0", "eth0", "eth1"} {
		console := c.console(c.b)
		if count == 0 { // while the path is being proven
			unblock := c.block(c.a, "udp dport 7471")
			console.send(steps[0][0])
			console.kill()
			c.await("the runtime gone", func() bool { return len(c.status(c.b).Runtimes) == 0 })
			unblock()
		}
		for _, step := range steps[:count] {
			console.say(step[0], step[1])
		}
		console.kill()
		c.await("the runtime gone", func() bool { return len(c.status(c.b).Runtimes) == 0 })
		c.awaitVia(from, to, via)
	}
	c.wantExit(c.a, 0, "moved 1 link", "switch", "--default", "0", "--owner", "group:default")

	// A runtime dies after its call, and before the other ranks make theirs.
	dying := c.console(c.a)
	dying.send("set-ports 0=backup")
	c.awaitSwitch(c.b, api.SwitchPreparing)
	dying.kill()
	c.awaitLog(c.a, "left before the vote")

	// A runtime dies with a ballot open.
	dying = c.console(c.b, "--votes")
	drain := c.start(c.a, static, "drain", "a/eth0")
	dying.next("ballot")
	dying.kill()
	drain.next("left before it voted")
	c.awaitVia(from, to, "eth0")
	c.wantHeld()
	traffic.losesNothing()
}

// A stall stops a switch that a leads at one step. It returns once a and b are at that step, with a function that lets
// the switch go on.
type stall func(c *cluster, begin func()) (release func())

var stalls = map[string]stall{
	"call": func(c *cluster, begin func()) func() {
		c.held() // opens the connections, so that node c counts as slow and not as down
		c.must(c.c.Process().Signal(syscall.SIGSTOP))
		begin()
		c.awaitSwitch(c.b, api.SwitchPreparing)
		return func() { c.must(c.c.Process().Signal(syscall.SIGCONT)) }
	},
	"check": func(c *cluster, begin func()) func() {
		unblock := c.block(c.b, "udp dport 7471")
		begin()
		c.awaitSwitch(c.b, api.SwitchPreparing)
		return unblock
	},
	"prepare": func(c *cluster, begin func()) func() {
		voter := c.attach(c.b, hdc.Options{Votes: true})
		begin()
		c.awaitBallot(voter)
		return voter.Close
	},
	"voted": stallAfterVotes,
	"decided": func(c *cluster, begin func()) func() {
		release := stallAfterVotes(c, begin)
		unblock := c.block(c.b, "tcp dport 7471 drop; tcp sport 7471")
		release()
		c.awaitLog(c.c, "is done")
		return unblock
	},
}

func stallAfterVotes(c *cluster, begin func()) func() {
	voter := c.attach(c.c, hdc.Options{Votes: true})
	begin()
	ballot := c.awaitBallot(voter).Ballot
	for _, node := range []*lab.Node{c.a, c.b} {
		c.await("a vote on the disk of "+node.Name, func() bool {
			return c.run(node, "grep", "-q", `"proposal"`, node.StateDir()+"/switches.json").status == 0
		})
	}
	return func() { voter.Vote(ballot, true) }
}

func TestKillingADaemonAtEachStep(t *testing.T) {
	t.Parallel()
	for step, stall := range stalls {
		for victim, role := range []string{"leader", "participant"} {
			t.Run(role+" at "+step, func(t *testing.T) {
				t.Parallel()
				c := newProtectedCluster(t, lab.Spec{Nodes: 3, Settings: quickFailback + patientSwitch})
				traffic := c.startTraffic(c.a.Ports[0], c.b.Ports[0])
				var drain *program
				release := stall(c, func() { drain = c.start(c.a, static, "drain", "a/eth0", "b/eth0") })
				c.Nodes[victim].Kill()
				release()
				c.must(c.Nodes[victim].StartDaemon())
				status := drain.wait()
				c.awaitNoSwitch(c.Nodes...)

				// If the kill allows both a commit and an abort, the caller's exit status says which was decided.
				if step == "decided" || role == "participant" && status == 0 {
					c.wantHeld("a/eth0 operator", "b/eth0 operator")
					c.awaitVia(c.a.Ports[0], c.c.Ports[0], "eth1")
					c.awaitVia(c.b.Ports[0], c.c.Ports[0], "eth1")
				} else {
					c.wantHeld()
					c.must(c.AwaitHome(c.ctx))
				}
				traffic.losesNothing()
			})
		}
	}
}

func TestResolvingASwitchWhoseLeaderIsGone(t *testing.T) {
	t.Parallel()
	for step, verdict := range map[string]string{"voted": "abort", "decided": "commit"} {
		t.Run(step, func(t *testing.T) {
			t.Parallel()
			c := newProtectedCluster(t, lab.Spec{Nodes: 3, Settings: noFailback + patientSwitch})
			from, to := c.b.Ports[0], c.c.Ports[0]
			release := stalls[step](c, func() { c.start(c.a, static, "drain", "b/eth0") })
			if step == "voted" {
				c.wantExit(c.b, 1, "a is up, and still leads", "switch", "--resolve")
			}
			c.a.Kill()
			c.awaitLog(c.b, "is in doubt")
			release()

			// The switch stays in doubt across a restart. It blocks other switches, but no pause or failover.
			c.b.Kill()
			c.must(c.b.StartDaemon())
			c.awaitSwitch(c.b, api.SwitchInDoubt)
			c.wantExit(c.b, 1, "nicd switch --resolve", "drain", "b/eth0", "--owner", "other", "--skip-down")
			c.wantExit(c.c, 0, "paused", "pause", "--skip-down")
			c.wantExit(c.c, 0, "resumed", "resume", "--skip-down")
			c.wantExit(c.b, 0, "", "wait", "--peers", "c")
			c.must(c.b.Ports[1].Cut())
			c.awaitVia(from, to, "eth0")
			c.must(c.b.Ports[1].Plug())

			c.wantExit(c.c, 0, ": "+verdict, "switch", "--resolve")
			c.awaitNoSwitch(c.b, c.c)
			if held := c.status(c.b).Ports[0].Held; held != (verdict == "commit") {
				t.Errorf("after %s, held is %v", verdict, held)
			}
			c.wantExit(c.c, 0, "no node that answers is in doubt", "switch", "--resolve")
		})
	}
}

func TestANodeThatCannotStoreItsVoteSaysNo(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: noFailback})
	for _, node := range c.Nodes {
		records := node.StateDir() + "/switches.json"
		c.must(os.RemoveAll(records), os.Mkdir(records, 0o700))
		c.wantExit(c.a, 1, "node "+node.Name+": cannot store", "drain", "b/eth0")
		c.must(os.Remove(records))
		c.awaitNoSwitch(c.Nodes...)
		c.awaitVia(c.a.Ports[0], c.b.Ports[0], "eth0")
		c.wantHeld()
	}
}

func TestARollbackNeedsNeitherEndsMemory(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3, Settings: noFailback + patientSwitch})
	voter := c.attach(c.a, hdc.Options{Votes: true})
	c.start(c.a, static, "drain", "a/eth0")
	c.awaitBallot(voter)
	c.awaitSwitch(c.b, api.SwitchInDoubt)
	c.awaitSwitch(c.c, api.SwitchInDoubt)
	c.a.Kill()
	c.must(c.a.StartDaemon(), c.AwaitHome(c.ctx))
}

func TestALeaderWhoseDiskFailsCanStillAbort(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: noFailback + patientSwitch})
	voter := c.attach(c.a, hdc.Options{Votes: true})
	records := c.a.StateDir() + "/switches.json"
	drain := c.start(c.a, static, "drain", "a/eth0")
	ballot := c.awaitBallot(voter).Ballot
	c.must(os.Remove(records), os.Mkdir(records, 0o700))
	voter.Vote(ballot, false)
	drain.next("voted no")
	c.must(c.AwaitHome(c.ctx))
	c.awaitNoSwitch(c.Nodes...)
}
