package test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/quorum"
)

// newEtcdCluster makes three nodes that share one configuration file, and an etcd. It starts no daemon and no etcd.
func newEtcdCluster(t *testing.T, tls bool, settings string) (*cluster, *quorum.Quorum) {
	t.Helper()
	t.Parallel()
	c := newCluster(t, lab.Spec{Nodes: 3})
	q, err := quorum.New(c.Lab, tls)
	c.must(err)
	c.Settings = noFailback + patientSwitch + q.Settings() + settings
	c.must(c.WriteConfig(c.Config()))
	return c, q
}

func (c *cluster) awaitEtcd(state string, nodes ...*lab.Node) {
	c.t.Helper()
	for _, node := range nodes {
		c.await("etcd "+state+" on "+node.Name, func() bool { return c.status(node).Etcd.State == state })
	}
}

// awaitInEtcd waits for the values under a prefix to hold some words.
func (c *cluster) awaitInEtcd(q *quorum.Quorum, prefix, words string) {
	c.t.Helper()
	c.await(fmt.Sprintf("%q under %s", words, prefix), func() bool {
		values, _ := q.Control(c.ctx, "get --prefix "+prefix)
		return strings.Contains(values, words)
	})
}

func TestSurvivorsSettleASwitchWithoutItsLeader(t *testing.T) {
	t.Parallel()
	for _, step := range []string{"voted", "decided"} {
		t.Run(step, func(t *testing.T) {
			c, q := newEtcdCluster(t, false, "")
			c.must(q.Start(c.ctx), c.Protect(c.ctx))
			traffic := c.startTraffic(c.b.Ports[0], c.c.Ports[0])
			c.must(q.Uplinks[1].Blackhole(lab.BothWays)) // or b might abort the switch while it is being stalled
			release := stalls[step](c, func() { c.start(c.a, static, "drain", "b/eth0", "--reason", "new cable") })
			c.c.Kill() // so that b's only source is etcd
			c.a.Kill()
			c.must(q.Uplinks[1].Blackhole(lab.Neither))
			c.awaitNoSwitch(c.b)
			release()
			c.must(c.Protect(c.ctx))
			c.awaitNoSwitch(c.Nodes...)

			if step == "decided" {
				c.wantHeld("b/eth0 operator")
				c.wantExit(c.c, 0, "operator on a (uid 0)  hold b/eth0 for operator: new cable  done", "history")
			} else {
				c.wantHeld()
				c.wantExit(c.c, 0, "refused: b had no verdict from the leader, a", "history")
				c.must(c.AwaitHome(c.ctx))
			}
			traffic.losesNothing()
		})
	}
}

func TestEtcdsMembersFailInMidSwitch(t *testing.T) {
	c, q := newEtcdCluster(t, false, "")
	c.must(q.Start(c.ctx), c.Protect(c.ctx))
	traffic := c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	for i, fault := range []func(*quorum.Member) (mend func() error){
		func(m *quorum.Member) func() error {
			m.Kill()
			return func() error { return nil }
		},
		func(m *quorum.Member) func() error {
			c.must(m.Port.Blackhole(lab.BothWays))
			return func() error { return m.Port.Blackhole(lab.Neither) }
		},
		func(m *quorum.Member) func() error {
			c.must(m.Signal(syscall.SIGSTOP))
			return func() error { return m.Signal(syscall.SIGCONT) }
		},
	} {
		leader, err := q.Leader(c.ctx)
		c.must(err)
		voter := c.attach(c.c, hdc.Options{Votes: true})
		order := c.start(c.a, static, []string{"drain", "undrain"}[i%2], "a/eth0")
		ballot := c.awaitBallot(voter).Ballot
		mend := fault(leader)
		voter.Vote(ballot, true)
		order.next("moved 2 links")
		voter.Close()
		c.must(mend(), q.Start(c.ctx))
	}
	c.wantHeld("a/eth0 operator")
	traffic.losesNothing()
}

func TestEtcdLosesItsQuorum(t *testing.T) {
	c, q := newEtcdCluster(t, false, "")
	from, to := c.a.Ports[0], c.b.Ports[0]
	c.must(c.Protect(c.ctx))
	c.wantExit(c.a, 1, "cannot record the switch in etcd: Error while dialing", "drain", "a/eth0")
	c.wantExit(c.a, 0, "etcd is unreachable", "status")
	c.wantExit(c.b, 0, "refused: node a: cannot record", "history")
	c.must(q.Start(c.ctx))
	c.awaitInEtcd(q, "/nicd/verdicts/", "cannot record the switch")

	// etcd loses its majority after the votes are in. No node may guess the decision, and failover goes on.
	var drain *program
	release := stallAfterVotes(c, func() { drain = c.start(c.a, static, "drain", "a/eth0") })
	c.must(q.Members[0].Port.Blackhole(lab.BothWays))
	q.Members[1].Kill()
	release()
	c.awaitSwitch(c.c, api.SwitchInDoubt)
	c.a.Kill()
	drain.next("may or may not take effect")
	c.awaitLog(c.b, "asking etcd and its leader")
	c.wantExit(c.b, 1, "awaits etcd's verdict", "switch", "--resolve", "--skip-down")
	traffic := c.startTraffic(c.b.Ports[0], c.c.Ports[0])
	c.must(c.c.Ports[0].Blackhole(lab.BothWays))
	traffic.flows()
	c.must(c.c.Ports[0].Blackhole(lab.Neither))

	c.must(q.Members[0].Port.Blackhole(lab.Neither), q.Start(c.ctx))
	c.awaitNoSwitch(c.b, c.c)
	c.must(c.a.StartDaemon())
	c.awaitNoSwitch(c.a)
	// The leader's commit may have been waiting in the member that was left.
	history, err := c.b.Client().History(c.ctx)
	c.must(err)
	c.awaitVia(from, to, map[string]string{"commit": "eth1", "abort": "eth0"}[history.Switches[1].Verdict])
}

func TestTheEmergencyStopNeedsNoEtcd(t *testing.T) {
	c, q := newEtcdCluster(t, false, "")
	wantPauses := func(want int) {
		t.Helper()
		holds, err := c.a.Client().Holds(c.ctx)
		c.must(err)
		if len(holds.Pauses) != want {
			t.Fatalf("the pauses are %+v, want %d", holds.Pauses, want)
		}
	}
	c.must(q.Start(c.ctx), c.Protect(c.ctx))
	c.awaitInEtcd(q, "/nicd/holds/a", "body")

	// etcd's copy of the holds has no pause, and must not undo this one.
	q.Kill()
	c.wantExit(c.a, 0, "paused", "pause", "--skip-down", "--reason", "emergency")
	wantPauses(3)
	c.must(q.Start(c.ctx))
	c.awaitInEtcd(q, "/nicd/verdicts/", `"verdict":"commit"`)
	for _, node := range c.Nodes {
		c.awaitInEtcd(q, "/nicd/holds/"+node.Name, "emergency")
	}
	wantPauses(3)

	q.Kill()
	c.wantExit(c.b, 1, "cannot record the switch in etcd", "resume")
	c.wantExit(c.b, 1, "cannot record the switch in etcd", "drain", "a/eth0", "--skip-down")
	c.wantExit(c.b, 0, "resumed", "resume", "--skip-down")
	wantPauses(0)
}

// The commit is in etcd and on two nodes when etcd loses it. The third node must not conclude that the switch aborted.
func TestEtcdGoesBackToABackup(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		token       string
		isMidSwitch bool
	}{
		"from before the switch":            {"first", false},
		"from mid-switch, with a new token": {"second", true},
		"from mid-switch, with the old one": {"first", true},
	} {
		t.Run(name, func(t *testing.T) {
			c, q := newEtcdCluster(t, false, "")
			c.must(q.Start(c.ctx), c.Protect(c.ctx), q.BackUp(c.ctx))
			release := stallAfterVotes(c, func() { c.start(c.a, static, "drain", "a/eth0", "b/eth0") })
			if test.isMidSwitch {
				c.must(q.BackUp(c.ctx))
			}
			c.b.Kill()
			release()
			c.awaitLog(c.c, "is done")
			c.a.Kill()
			c.must(q.Restore(c.ctx, test.token), c.b.StartDaemon())
			c.await("b giving etcd up", func() bool {
				refusal := c.run(c.b, static, "drain", "b/eth0", "--owner", "other", "--skip-down", "--dry-run").stderr
				return strings.Contains(refusal, "--resolve")
			})

			c.must(c.a.StartDaemon())
			c.awaitNoSwitch(c.b)
			c.wantHeld("a/eth0 operator", "b/eth0 operator")
			c.awaitInEtcd(q, "/nicd/verdicts/", `"verdict":"commit"`)
			history := c.run(c.c, static, "history").stdout
			if !strings.Contains(history, "hold a/eth0") || strings.Contains(history, "no verdict from the leader") {
				t.Errorf("b's abort has got into the history:\n%s", history)
			}
			c.awaitInEtcd(q, "/nicd/holds/b", "b/eth0")
			c.b.Kill()
			c.wantHeld("a/eth0 operator", "b/eth0 operator")
			c.wantExit(c.a, 0, "no answer from b: showing what etcd was last told", "holds")
		})
	}
}

// Neither etcd nor the voter that is gone will ever tell the leader the decision.
func TestResolvingASwitchThatEtcdHasLost(t *testing.T) {
	c, q := newEtcdCluster(t, false, "")
	c.must(q.Start(c.ctx), c.Protect(c.ctx), q.BackUp(c.ctx))
	release := stallAfterVotes(c, func() { c.start(c.a, static, "drain", "a/eth0") })
	c.must(q.Restore(c.ctx, "second"))
	c.b.Kill()
	release()
	c.awaitSwitch(c.c, api.SwitchInDoubt)
	c.await("a refusal that names b", func() bool {
		return strings.Contains(c.run(c.c, static, "switch", "--resolve").stderr, "b may know")
	})
	c.await("a resolution", func() bool {
		return strings.Contains(c.run(c.c, static, "switch", "--resolve", "--skip-down").stdout, "abort")
	})
	c.awaitNoSwitch(c.a, c.c)
	c.wantHeld()
}

func TestEtcdWithCertificatesAndAPrefix(t *testing.T) {
	c, q := newEtcdCluster(t, true, "prefix = \"/east\"\nca_file = \"ca.pem\"\n")
	c.shell(c.a, `cd %s; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
		$new -subj /CN=ca -keyout ca.key -out ca.pem
		for name in etcd nicd; do
			$new -subj /CN=$name -CA ca.pem -CAkey ca.key -keyout $name.key -out $name.pem `+
		`-addext subjectAltName=IP:10.9.0.1,IP:10.9.0.2,IP:10.9.0.3
		done`, c.Dir)
	c.must(q.Start(c.ctx), c.Protect(c.ctx))
	c.wantExit(c.a, 1, "cannot record the switch in etcd", "drain", "a/eth0")

	settings := c.Settings
	for _, step := range [][2]string{{"missing", "reload failed"}, {"nicd", "etcd answers"}} {
		c.Settings = settings + fmt.Sprintf("cert_file = \"%s.pem\"\nkey_file = \"nicd.key\"\n", step[0])
		c.must(c.WriteConfig(c.Config()), c.a.Process().Signal(syscall.SIGHUP))
		c.awaitLog(c.a, step[1])
	}
	c.wantExit(c.a, 0, "moved 2 links", "drain", "a/eth0")
	c.awaitInEtcd(q, "/east/verdicts/", `"verdict":"commit"`)
	if stray, err := q.Control(c.ctx, "get --prefix /nicd"); err != nil || stray != "" {
		t.Errorf("outside the prefix: %s, %v", stray, err)
	}
}

func TestHistoryWithoutEtcd(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3})
	c.wantExit(c.c, 0, "no switches", "history")
	c.wantExit(c.a, 0, "moved", "drain", "a/eth0", "--owner", "ops", "--reason", "new cable")
	c.wantExit(c.b, 1, "cannot move", "drain", "b/eth1")
	c.wantExit(c.b, 0, "would move", "undrain", "a/eth0", "--owner", "ops", "--dry-run")
	c.a.Kill()
	c.c.Kill()
	c.must(c.c.StartDaemon())
	c.status(c.c)
	history, err := c.c.Client().History(c.ctx)
	c.must(err)
	var got []string
	for _, r := range history.Switches {
		got = append(got, fmt.Sprint(r.Leader, " ", r.Summary, ": ", r.Verdict))
	}
	const want = "[a hold a/eth0 for ops: new cable: commit b hold b/eth1 for operator: abort] [no answer from a]"
	if got := fmt.Sprint(got, history.Gaps); got != want {
		t.Error(got)
	}
}

func TestTheHistoryInEtcdIsBounded(t *testing.T) {
	c, q := newEtcdCluster(t, false, "")
	c.must(q.Start(c.ctx), c.Protect(c.ctx))
	for batch := range api.HistoryKept / 100 {
		var puts strings.Builder
		for i := range 100 {
			fmt.Fprintf(&puts, "put /nicd/verdicts/%020d-old x\n", 100*batch+i)
		}
		c.shell(c.a, "printf '\\n%s\\n\\n' | etcdctl --endpoints %s txn", &puts, q.Endpoints()[0])
	}
	c.wantExit(c.a, 0, "moved", "drain", "a/eth0")
	c.await("the oldest record gone", func() bool {
		keys, _ := q.Control(c.ctx, "get --prefix --keys-only /nicd/")
		hasOldest := strings.Contains(keys, fmt.Sprintf("%020d", 0))
		return strings.Count(keys, "/verdicts/") == api.HistoryKept && !hasOldest && !strings.Contains(keys, "/open/")
	})
	c.wantExit(c.b, 0, "done\npassed over 999 records that this cluster's keys have not signed", "history")
}
