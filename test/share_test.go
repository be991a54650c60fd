package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/hdc"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

const (
	twoQueues = quickFailback + `
[share]
profiles_file = "profiles.json"
interval = "100ms"
grace = "500ms"
[[queue]]
name = "training"
guaranteed = 75
[[queue]]
name = "uploads"
guaranteed = 25
`
	// A veth reports 10 Gbit/s.
	profiles = `{"default": {"bandwidth": "1Gbit", "queue_pairs": 1}, ` +
		`"half": {"bandwidth": "5Gbit", "queue_pairs": 2}, ` +
		`"whole": {"bandwidth": "10Gbit", "queue_pairs": 4}}`
	gbit = 1_000_000_000
)

func newSharingCluster(t *testing.T, spec lab.Spec) *cluster {
	t.Helper()
	t.Parallel()
	c := newCluster(t, spec)
	c.writeProfiles(profiles)
	c.must(c.Protect(c.ctx))
	return c
}

func (c *cluster) writeProfiles(content string) {
	c.must(os.WriteFile(filepath.Join(c.Dir, "profiles.json"), []byte(content), 0o600))
}

// secondRail attaches a job whose ranks are the eth1 ports.
func (c *cluster) secondRail() *hdc.Channel {
	return c.attach(c.a, hdc.Options{Group: "upload", Addresses: addressesOf(c.a.Ports[1], c.b.Ports[1])})
}

func (c *cluster) awaitGrant(channel *hdc.Channel, state hdc.LeaseState, bandwidth uint64) {
	c.t.Helper()
	c.awaitTable(channel, fmt.Sprintf("a lease %v at %d", state, bandwidth), func() bool {
		grant, result := channel.Grant()
		return result == commands.Success && grant.State == state && grant.Bandwidth == bandwidth
	})
}

func (c *cluster) queueOnBackup(name string) api.Queue {
	queues := c.status(c.a).Queues
	return queues[slices.IndexFunc(queues, func(q api.Queue) bool { return q.Name == name && q.Device == "eth1" })]
}

func TestLeasesThatPaceShareASurvivingPort(t *testing.T) {
	c := newSharingCluster(t, lab.Spec{Settings: twoQueues})
	example := filepath.Join(c.Dir, "lease")
	c.shell(c.a, "gcc -std=c11 -Wall -Wextra -Werror -fsanitize=address,undefined -o %s "+
		"../hdc/c/example/lease.c ../hdc/c/nicd_hdc.c -pthread", example)
	trainer := c.start(c.a, example, "0", "training", "whole", c.b.Ports[1].Address.String())
	uploader := c.secondRail()
	trainer.until("profile half: 5000000000 bit/s, 2 queue pairs")
	trainer.until("granted 10000000000 ")
	uploader.Lease("uploads", "whole", true)
	c.awaitGrant(uploader, hdc.Granted, 10*gbit)

	c.must(c.a.Ports[0].Cut())
	trainer.until("granted 7500000000 ")
	c.awaitGrant(uploader, hdc.Granted, 2.5*gbit)
	q := c.queueOnBackup("uploads")
	hasItsGuarantee := q.Guarantee.Bandwidth == 2.5*gbit && q.Grant == q.Guarantee
	if !hasItsGuarantee || q.Asked.Bandwidth != 10*gbit || len(uploader.Profiles()) != 5 {
		t.Errorf("%+v", q)
	}
	c.wantExit(c.a, 0, "training  eth1  7.5Gbit", "status")

	c.a.Kill()
	c.must(c.a.StartDaemon())
	c.await("both leases again", func() bool { return c.queueOnBackup("uploads").Grant.Bandwidth == 2.5*gbit })
	c.must(c.a.Ports[0].Plug())
	c.awaitGrant(uploader, hdc.Granted, 10*gbit)
}

func TestNewQueuesReachRuntimesThatStayAttached(t *testing.T) {
	c := newSharingCluster(t, lab.Spec{Settings: twoQueues + patientSwitch})
	uploader := c.console(c.a)
	uploader.say("lease uploads whole paces", "lease granted 10Gbit")
	uploader.say("switch 1=backup", "plan-switch success")
	reloadWith := func(uploads string) {
		c.must(c.WriteConfig(strings.Replace(c.Config(), `name = "uploads"`, uploads, 1)))
		c.wantExit(c.a, 0, "reloaded as", "reload")
	}
	reloadWith("name = 'uploads'\nmax = 50")
	uploader.until("lease granted 5Gbit")
	reloadWith("name = 'backups'")
	uploader.until("lease refused: there is no queue \"uploads\"\n")
	// A runtime that had been detached would have lost its switch.
	uploader.say("wait", "wait-result success")
}

func TestALeaseThatNewQueuesHaveNoRoomForIsWarnedFirst(t *testing.T) {
	c := newSharingCluster(t, lab.Spec{Settings: twoQueues})
	uploader := c.attach(c.a, hdc.Options{})
	uploader.Lease("uploads", "whole", false)
	c.awaitGrant(uploader, hdc.Granted, 10*gbit)
	c.must(c.WriteConfig(strings.Replace(c.Config(), `name = "uploads"`, "name = 'uploads'\nmax = 50", 1)))
	c.wantExit(c.a, 0, "reloaded as", "reload")
	c.awaitLog(c.a, "warned the lease")
}

func TestALeaseThatCannotPaceIsEvictedAndComesBack(t *testing.T) {
	c := newSharingCluster(t, lab.Spec{Settings: twoQueues})
	addresses := fmt.Sprintf("%s,%s", c.a.Ports[1].Address, c.b.Ports[1].Address)
	uploader := c.console(c.a, "--group", "upload", "--addresses", addresses)
	trainer := c.attach(c.a, hdc.Options{})
	uploader.say("lease nowhere whole", `lease refused: there is no queue "nowhere"`)
	uploader.say("lease uploads whole", "lease granted 10Gbit, 4 queue pairs")
	trainer.Lease("training", "half", false)
	c.awaitGrant(trainer, hdc.Granted, 5*gbit)

	c.wantExit(c.a, 0, "", "drain", "a/eth0")
	uploader.next("lease warned")
	uploader.next("lease evicted")
	c.awaitGrant(trainer, hdc.Granted, 5*gbit)
	c.awaitLog(c.a, "evicted the lease of rank 0")
	trainer.Release()
	c.awaitGrant(trainer, hdc.NoLease, 0)
	uploader.next("lease granted 10Gbit")
}

func TestObservedSharingOnlySaysWhatItWouldDo(t *testing.T) {
	c := newSharingCluster(t, lab.Spec{Settings: strings.Replace(twoQueues, "[share]", "[share]\nobserve = true", 1)})
	uploader, trainer := c.attach(c.a, hdc.Options{}), c.attach(c.a, hdc.Options{})
	uploader.Lease("uploads", "whole", false)
	trainer.Lease("training", "half", false)
	c.awaitLog(c.a, "would have warned the lease")
	c.awaitGrant(uploader, hdc.Granted, 10*gbit)
	c.awaitGrant(trainer, hdc.Granted, 5*gbit)
}

func TestProfilesAreListedAndOutliveABadReload(t *testing.T) {
	c := newSharingCluster(t, lab.Spec{Settings: twoQueues})
	c.writeProfiles("{")
	c.must(c.a.Process().Signal(syscall.SIGHUP))
	c.awaitLog(c.a, "bad JSON")
	c.wantExit(c.a, 0, "half     5Gbit", "profiles")

	c.Settings = ""
	c.must(c.WriteConfig(c.Config()), c.a.Process().Signal(syscall.SIGHUP))
	c.awaitLog(c.a, "reloaded as")
	c.wantExit(c.a, 1, "profiles are off", "profiles")
	if got := c.attach(c.a, hdc.Options{}).Profiles(); got != nil {
		t.Errorf("got %v", got)
	}
}

const shapedQueues = `
[[queue]]
name = "jobs"
guaranteed = 90
[[queue]]
name = "jobs.training"
guaranteed = 75
match = { dscp = [46] }
[[queue]]
name = "uploads"
guaranteed = 10
max = 20
match = { dscp = [8] }
`

var slowPorts = map[int]string{0: "speed = '10Mbit'", 1: "speed = '10Mbit'"}

func TestKernelTrafficIsShapedByClassAndProbesAreNot(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newCluster(t, lab.Spec{IPv6: ipv6, Settings: shapedQueues, PortKeys: slowPorts})
		from, to := c.a.Ports[0], c.b.Ports[0]
		c.shell(c.a, "tc qdisc add dev eth1 root handle 5: pfifo limit 77")
		before := c.shell(c.a, "tc qdisc show")
		c.must(c.Protect(c.ctx))
		stream := func(dscp int, interval time.Duration) *lab.UDPStream {
			s, err := c.StartUDP(from, to, lab.UDPOptions{Interval: interval, Size: 1200, DSCP: dscp, OneWay: true})
			c.must(err)
			return s
		}
		// Each stream is 4.8 Mbit/s, which is within training's guarantee and beyond the maximum of uploads.
		training, uploads := stream(46, 2*time.Millisecond), stream(8, 2*time.Millisecond)
		// This stream exceeds the port's speed, in the class where probes would be.
		unmatched := stream(0, 800*time.Microsecond)
		lost := func(s *lab.UDPStream) int {
			report, err := s.Report(c.ctx)
			c.must(err)
			return report.Lost
		}
		c.await("the other queues to overflow", func() bool { return lost(uploads) > 0 && lost(unmatched) > 0 })
		c.wantMoves(0)

		c.must(c.a.Stop(), c.Protect(c.ctx))
		c.wantExit(c.a, 0, "", "drain", "a/eth0")
		c.await("both queues in use on the backup", func() bool {
			return c.queueOnBackup("jobs").Use.Bandwidth > 0 && c.queueOnBackup("uploads").Use.Bandwidth > 0
		})
		if count := lost(training); count > 0 {
			t.Errorf("a queue within its guarantee lost %d datagrams", count)
		}
		c.wantExit(c.a, 0, "", "leave", "--force")
		if after := c.shell(c.a, "tc qdisc show"); after != before {
			t.Errorf("the qdiscs were\n%s\nand are\n%s", before, after)
		}
	})
}

func TestAQdiscThatCouldNotBePutBackIsLeftAlone(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Settings: shapedQueues})
	c.shell(c.a, "tc qdisc add dev eth1 root tbf rate 20mbit burst 16k latency 200ms")
	before := c.shell(c.a, "tc qdisc show; ip rule")
	r := c.run(c.a, static, "doctor", "--config", c.ConfigPath())
	if r.status != 1 || !strings.Contains(r.stdout, "fix: tc qdisc del dev eth1 root") {
		t.Errorf("the doctor says %+v", r)
	}
	c.wantExit(c.a, 1, "eth1 has a tbf qdisc that nicd could not put back",
		"run", "--config", c.ConfigPath(), "--state-dir", c.a.StateDir())
	if after := c.shell(c.a, "tc qdisc show; ip rule"); after != before {
		t.Errorf("it was\n%s\nand is\n%s", before, after)
	}
}
