package test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/linkstate"
)

// newcomer's name sorts first, so it changes the number of every other peer, link and path.
const newcomer = `
[[node]]
name = "0"
port = [{ address = "10.0.9.9", rail = "r0" }, { address = "10.1.9.9", rail = "r1" }]
`

// withoutLastNode returns a configuration without its last node's entry.
func withoutLastNode(config string) string { return config[:strings.LastIndex(config, "[[node]]")] }

// reloadWith has the nodes reload with some more nodes at the start of the file.
func (c *cluster) reloadWith(entries string, nodes ...*lab.Node) {
	c.t.Helper()
	c.must(c.WriteConfig(strings.Replace(c.Config(), "\n[[node]]", entries+"\n[[node]]", 1)))
	for _, node := range nodes {
		c.wantExit(node, 0, "reloaded as", "reload")
	}
}

func TestTheReloadCommandSaysWhetherItWorked(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	c.wantExit(c.a, 0, "nothing changed", "reload")
	c.must(c.WriteConfig("colour = 1\n" + c.Config()))
	c.wantExit(c.a, 2, "colour: unknown key", "reload")
	c.wantExit(c.a, 0, "the last reload was refused: "+c.ConfigPath(), "status")
	c.must(c.WriteConfig(c.Config() + "[network]\nport = 7000"))
	c.wantExit(c.a, 1, "network.port", "reload")
	c.reloadWith(newcomer, c.a)
	if refused := c.status(c.a).RefusedReload; refused != nil {
		t.Errorf("after a good reload, the status still has %+v", refused)
	}
}

func TestAReloadKeepsProtectionRuntimesAndASwitch(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: patientSwitch})
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startTraffic(from, to)
	voter := c.attach(c.a, hdc.Options{Votes: true})
	console := c.console(c.b)
	before := c.link(from, to)

	c.reloadWith(newcomer, c.a, c.b)
	if after := c.link(from, to); !after.Protected || !after.Since.Equal(before.Since) {
		t.Fatalf("the link was %+v, and is %+v", before, after)
	}

	c.reloadWith("", c.a, c.b)
	drain := c.start(c.b, static, "drain", "a/eth0")
	ballot := c.awaitBallot(voter).Ballot
	c.reloadWith(newcomer, c.a, c.b)
	// A runtime that had been detached would have lost its ballot.
	voter.Vote(ballot, true)
	drain.until("moved 1 link")
	voter.Close()
	c.await("the voter gone", func() bool { return len(c.status(c.a).Runtimes) == 0 })
	c.reloadWith("", c.a, c.b)
	c.wantExit(c.b, 0, "moved 1 link", "undrain", "a/eth0")

	console.send("switch 1=backup")
	console.until("plan-switch success\n")
	c.reloadWith(newcomer, c.b)
	console.say("wait", "wait-result success")
	console.say("all-switched", "switch-success success")
	c.awaitVia(from, to, "eth1")
	streams.losesNothing()
}

func TestNewRanksDetachOnlyTheDefaultGroup(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	ranked := c.attach(c.a, hdc.Options{})
	own := c.console(c.a, "--group", "job", "--addresses", fmt.Sprint(c.a.Ports[0].Address, ",", c.b.Ports[0].Address))
	own.say("switch 0=backup", "plan-switch success")
	c.reloadWith(strings.Replace(newcomer, `"r0"`, `"r0", rank = 2`, 1), c.a)
	own.say("wait", "wait-result success")
	c.await("a table of three ranks", func() bool {
		_, result := ranked.Link(1)
		return ranked.Ranks() == 3 && result == commands.Success
	})
}

func TestFaultsAtRandomMomentsOfReloadsAreAllSeen(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: quickFailback})
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startTraffic(from, to)
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 4 {
		c.must(c.WriteConfig(c.Config() + []string{newcomer, ""}[round%2]))
		reloads := []*program{c.start(c.a, static, "reload"), c.start(c.b, static, "reload")}
		time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
		c.must(from.Blackhole(lab.BothWays))
		c.awaitCode(from, to, api.CodeSilent)
		streams.flows()
		for _, reload := range reloads {
			reload.until("reloaded as")
		}
		c.must(from.Blackhole(lab.Neither))
		c.awaitVia(from, to, "eth0")
	}
}

func TestAHoldDownOutlivesAReloadAndARestart(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: "[failback]\nhold_down = \"10m\"\n"})
	from, to := c.a.Ports[0], c.b.Ports[0]
	for range 2 {
		c.must(from.Cut())
		c.awaitCode(from, to, linkstate.PortNoCarrier.String())
		c.must(from.Plug())
		c.awaitCode(from, to, api.CodeHoldDown)
	}
	wantTwoHoldDowns := func() {
		t.Helper()
		reason := c.awaitCode(from, to, api.CodeHoldDown).Reason
		_, left, _ := strings.Cut(reason, "ends in ")
		if wait, _ := time.ParseDuration(left); wait < 15*time.Minute {
			t.Errorf("got %q", reason)
		}
	}
	wantTwoHoldDowns()
	c.reloadWith(newcomer, c.a)
	wantTwoHoldDowns()
	c.a.Kill()
	c.must(c.a.StartDaemon())
	wantTwoHoldDowns()
}

func (c *cluster) reload(node *lab.Node) {
	c.t.Helper()
	before := strings.Count(node.Log(), "reloaded")
	c.must(node.Process().Signal(syscall.SIGHUP))
	c.await("a reload of "+node.Name, func() bool { return strings.Count(node.Log(), "reloaded") > before })
}

func TestReload(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Nodes: 3, Settings: "[failback]\nhold_down = \"1h\""})
	whole := c.Config()
	withoutC := withoutLastNode(whole)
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
	if log := c.a.Log(); strings.Contains(log, "taking over") {
		t.Errorf("a reload takes over from no other daemon:\n%s", log)
	}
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
