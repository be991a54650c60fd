package test

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/lab"
)

func TestARuntimeSwitchesAndRollsBackWithoutLoss(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newProtectedCluster(t, lab.Spec{IPv6: ipv6, Settings: noFailback})
		from, to := c.a.Ports[0], c.b.Ports[0]
		traffic := c.startTraffic(from, to)
		for _, node := range c.Nodes { // the link's primary, and then its other end
			console := c.console(node)
			console.say("switch 0=backup", "plan-switch success")
			c.wantVia(from, to, "eth1")
			traffic.leavesBy(c.a.Ports[1])
			console.say("fail", "switch-fail internal")
			c.wantVia(from, to, "eth0")

			console.commit("0=backup")
			c.wantHeld("a/eth0 group:default")
			console.say("switch 0=default", "plan-switch success")
			console.say("wait", "wait-result success")
			c.wantVia(from, to, "eth0")
			console.say("fail", "switch-fail internal")
			c.wantVia(from, to, "eth1")

			console.commit("0=default")
			c.wantHeld()
			traffic.leavesBy(from)
			traffic.losesNothing()
		}
		c.wantMoves(12)
	})
}

func TestASwitchForARemoteRankMovesBothOfItsLinks(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	// A second NIC of a's on rail 0, with a rank of its own, gives a two links to b's rank.
	second := c.a.NewPort(0, "eth2", "10.0.0.11/16")
	ranked := `rank = 0 }, { address = "10.0.0.11", device = "eth2", rail = "r0", rank = 2 },`
	c.must(second.Install(), c.a.Sysctl("ipv4/conf/all/arp_ignore", "1"), c.a.Sysctl("ipv4/conf/all/arp_announce", "2"),
		c.WriteConfig(strings.Replace(c.Config(), "rank = 0 },", ranked, 1)), c.Protect(c.ctx))

	c.console(c.a).commit("1=backup")
	for _, home := range []*lab.Port{c.a.Ports[0], second} {
		c.wantVia(home, c.b.Ports[0], "eth1")
		c.startTraffic(home, c.b.Ports[0]).leavesBy(c.b.Ports[1])
	}
}

func TestASilentHostIsRolledBack(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: noFailback + "[switch]\ntimeout = \"3s\"\n"})
	console := c.console(c.a)
	console.say("switch 1=backup", "plan-switch success")
	console.next("switch-fail timeout no wait came")
	c.wantVia(c.a.Ports[0], c.b.Ports[0], "eth0")

	console.say("switch 1=backup", "plan-switch success")
	console.say("wait", "wait-result success")
	console.next("switch-fail timeout no verdict came")
	c.wantVia(c.a.Ports[0], c.b.Ports[0], "eth0")
	console.say("all-switched", "switch-fail timeout")
	c.wantHeld()
}

func TestARefusalNamesRankPortAndCause(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	console := c.console(c.a)
	console.say("switch", "switch-error para the request names no rank")
	console.say("switch 9=backup", "switch-error para there is no rank 9")
	console.say("switch 0=backup 1=default 0=backup 1=backup 0=default", "switch-error para rank 0 is named twice")
	console.say("\x1b[2Jswitch", `switch-error para "\x1b[2jswitch" is not a command`)

	// The standby is still on record as proven.
	unblock := c.block(c.b, proofsFromA)
	console.say("switch 1=backup",
		"switch-error internal the link from a/eth0 to b/eth0 cannot move off rank 1 (b/eth0): "+
			"a/eth1 to b/eth1 answers probes but drops")
	c.wantMoves(0)
	unblock()
	console.commit("1=backup")

	c.must(console.input.Close())
	if status := console.wait(); status != 2 {
		t.Errorf("after a line that is no command, the exit status is %d", status)
	}
	c.wantExit(c.a, 2, "rank 1 is b/eth0, and this is node a", "hdc", "--rank", "1")
}

func TestARankOnBackupKeepsAllItsLinksOffItsPort(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3})
	consoles := []*program{c.console(c.a), c.console(c.b), c.console(c.c)}
	for _, choices := range []string{"0=backup 1=default", "1=default"} {
		for _, console := range consoles {
			console.commit(choices)
		}
		c.wantVia(c.a.Ports[0], c.b.Ports[0], "eth1")
		c.wantVia(c.b.Ports[0], c.c.Ports[0], "eth0")
	}

	// A job does not undo an operator's drain.
	c.wantExit(c.b, 0, "drained", "drain", "a/eth0")
	for _, console := range consoles {
		console.commit("0=default")
	}
	c.wantVia(c.a.Ports[0], c.c.Ports[0], "eth1")
	c.wantHeld("a/eth0 operator")
}

func TestARollbackDoesNotReturnToAPathThatDied(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	from, to := c.a.Ports[0], c.b.Ports[0]
	console := c.console(c.a)
	traffic := c.startTraffic(from, to)
	console.say("switch 0=backup", "plan-switch success")
	c.must(to.Blackhole(lab.BothWays))
	console.say("fail", "switch-fail internal")
	c.wantVia(from, to, "eth1")
	traffic.losesNothing()
}

func TestTheCommandsOverTheControlSocket(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: noFailback})
	for _, step := range [][2]string{
		{`"rank": 0, "command": "switch", "backup": [0], "number": 5`, `"status":"plan-switch","result":"success"`},
		{`"rank": 0, "command": "switch", "backup": [0], "number": 5`, `"status":"plan-switch"`},
		{`"rank": 0, "command": "wait"`, `"status":"wait-result"`},
		{`"rank": 0, "command": "fail", "number": 4`, `"result":"para"`},
		{`"rank": 0, "command": "all-switched"`, `"status":"switch-success"`},
		{`"rank": 0, "command": "switch", "backup": [0], "number": 5`, `switch 5 is over`},
		{`"rank": 0, "command": "switch", "backup": [null]`, `null.*\n400`},
		{`"rank": 1, "command": "wait"`, `this is node a`},
		{`"command": "wait"`, `lacks \\"rank\\".*\n400`},
		{`"rank": 0, "comand": "wait"`, `unknown field.*\n400`},
		{`"rank": -1, "command": "wait"`, `cannot be this number -1.*\n400`},
	} {
		if got := c.post(c.a, "", "commands", "{"+step[0]+"}"); !regexp.MustCompile(step[1]).MatchString(got) {
			t.Fatalf("%s: got %s, want %s", step[0], got, step[1])
		}
	}
	c.wantVia(c.a.Ports[0], c.b.Ports[0], "eth1")
	c.wantMoves(1)
}

// post returns the body and then the HTTP status. The prefix may name a program that runs curl.
func (c *cluster) post(node *lab.Node, prefix, route, body string) string {
	c.t.Helper()
	return c.shell(node, `%s curl -s -w '%%{http_code}' --unix-socket %s/control.sock -d '%s' http://nicd/v1/%s`,
		prefix, node.RunDir(), body, route)
}

func TestEveryRankMakesOneCall(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3, Settings: noFailback})
	from, to := c.a.Ports[0], c.c.Ports[0]
	traffic := c.startTraffic(from, to)
	var ranks []*hdc.Channel
	for _, node := range c.Nodes {
		ranks = append(ranks, c.attach(node, hdc.Options{Votes: true}))
	}
	c.together(ranks, func(ctx context.Context, i int, channel *hdc.Channel) commands.Reply {
		return channel.SetPorts(ctx, []uint32{0, 1}, []bool{i != 2, i == 2})
	}, "switch-fail internal node c: the ranks passed different requests: "+
		"rank 0 asked for 0=backup, 1=default, but rank 2 for 0=default, 1=backup")
	c.wantMoves(0)

	c.together(ranks, rank0ToBackup, "switch-success success")
	c.wantVia(from, to, "eth1")
	c.together(ranks, func(ctx context.Context, i int, channel *hdc.Channel) commands.Reply {
		return channel.SetPorts(ctx, [][]uint32{{0, 1}, {1, 0}}[i%2], []bool{false, false})
	}, "switch-success success")
	c.awaitVia(from, to, "eth0")
	traffic.losesNothing()

	c.must(c.b.Ports[1].Cut())
	c.together(ranks, rank0ToBackup, "b/eth1 has no carrier")
	c.wantVia(from, to, "eth0")
	c.wantHeld()
}

func TestACallThatIsNotAnsweredTimesOut(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: "[switch]\ntimeout = \"3s\"\n"})
	ranks := []*hdc.Channel{c.attach(c.a, hdc.Options{}), c.attach(c.b, hdc.Options{})}
	c.together(ranks[:1], rank0ToBackup, "timeout node b: rank 1 did not make the call")
	c.together(ranks[1:], rank0ToBackup, "timeout rank 0, which leads, did not make the call")

	impatient := func() {
		for _, useBackup := range [][]bool{{true}, {true, false}} {
			ctx, cancel := context.WithTimeout(c.ctx, 200*time.Millisecond)
			reply := ranks[0].SetPorts(ctx, []uint32{0, 1}[:len(useBackup)], useBackup)
			cancel()
			if reply.Result != commands.Timeout {
				t.Fatalf("%v: %v", useBackup, reply)
			}
		}
	}
	c.must(c.a.Process().Signal(syscall.SIGSTOP))
	c.await("the daemon stopped", func() bool {
		return strings.Contains(c.shell(c.a, "ps -o stat= %d", c.a.Process().Pid), "T")
	})
	impatient()
	c.must(c.a.Process().Signal(syscall.SIGCONT))

	// A call that was withdrawn does not count towards the next.
	order := commands.Order{Command: commands.SetPorts, Request: commands.Request{{Rank: 1, Backup: true}}}
	ticket, _ := ranks[0].Submit(order)
	c.awaitSwitch(c.b, "preparing")
	if reply := ranks[0].Fail(c.ctx, 0); reply.Result != commands.Timeout {
		t.Fatalf("withdrawing call %d: %v", ticket, reply)
	}
	c.awaitNoSwitch(c.Nodes...)
	impatient() // each retry follows its withdrawal at once
	c.shell(c.a, `! curl -sm 1 --unix-socket %s/control.sock `+
		`-d '{"rank": 0, "command": "set-ports", "backup": [0]}' http://nicd/v1/commands`, c.a.RunDir())
	c.awaitNoSwitch(c.Nodes...)
	c.wantMoves(0)
	c.together(ranks, rank0ToBackup, "switch-success")
}

func TestThePendingSwitchRanks(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3})
	alone := c.attach(c.a, hdc.Options{Group: "alone", Addresses: addressesOf(c.a.Ports[0])})
	channel := c.attach(c.a, hdc.Options{})
	wantNone := func() {
		t.Helper()
		for _, channel := range []*hdc.Channel{alone, channel} {
			p, result := channel.Pending()
			if result != commands.Success || len(p.Request) > 0 || p.NeedsBackup || p.NeedsDefault {
				t.Errorf("pending: %+v, %v", p, result)
			}
		}
	}
	wantNone()
	c.together([]*hdc.Channel{alone}, rank0ToBackup, "switch-success")

	request := commands.Request{{Rank: 1, Backup: true}, {Rank: 2}}
	reply := channel.Switch(c.ctx, 0, request)
	p, _ := channel.Pending()
	ports := []hdc.Port{hdc.NoPort, hdc.BackupPort, hdc.DefaultPort}
	if !slices.Equal(p.Request, request) || !slices.Equal(p.Ports, ports) || !p.NeedsBackup || !p.NeedsDefault {
		t.Errorf("after %v, pending is %+v", reply, p)
	}
	channel.Fail(c.ctx, reply.Number)
	wantNone()
}
