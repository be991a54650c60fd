package test

import (
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

// dwell lets a stream send for some seconds, during which something must not happen.
func (t *traffic) dwell(seconds int) {
	start, _ := t.udp[0].Progress()
	t.c.awaitSent("some seconds of traffic", t.udp[0], start+1000*seconds)
}

func TestALossyPathIsLeftUntilItIsClean(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]struct {
		share      float64
		longerThan int32
	}{"2%": {0.02, 0}, "10%": {0.1, 0}, "30%": {0.3, 0}, "large frames": {1, 1000}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newProtectedCluster(t, lab.Spec{Settings: quickFailback})
			from, to := c.a.Ports[0], c.b.Ports[0]
			traffic := c.startTraffic(from, to)
			c.must(from.Lose(lab.BothWays, fault.share, fault.longerThan))
			c.awaitVia(from, to, "eth1")
			traffic.recovers()

			// A flap of the carrier does not bring the link back to the lossy path.
			c.must(from.Cut(), from.Plug())
			traffic.dwell(3)
			c.wantVia(from, to, "eth1")
			traffic.losesNothing()
			c.must(from.Blackhole(lab.Neither), c.AwaitHome(c.ctx))
		})
	}
}

func TestNothingMovesToSomethingWorse(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	from, to := c.a.Ports[0], c.b.Ports[0]
	// A port's first loss adds a qdisc to the switch, which can drop everything for a moment.
	c.must(from.Blackhole(lab.Neither), c.a.Ports[1].Blackhole(lab.Neither), c.Protect(c.ctx))
	traffic := c.startTraffic(from, to)
	c.must(c.a.Ports[1].Lose(lab.Outbound, 0.2, 0), from.Lose(lab.Outbound, 0.03, 0))
	c.await("the loss in the status", func() bool {
		return strings.Contains(c.link(from, to).Reason, "no other path is known to be cleaner")
	})
	traffic.dwell(3)
	if link := c.link(from, to); link.Generation != 0 {
		t.Errorf("the link moved: %+v", link)
	}
}

func TestNothingMovesForCongestion(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]lab.UDPOptions{"echoed": {}, "one-way": {OneWay: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newProtectedCluster(t, lab.Spec{})
			from, to := c.a.Ports[0], c.b.Ports[0]
			c.shell(c.a, "tc qdisc add dev eth0 root tbf rate 20mbit burst 16k latency 200ms")
			options.Interval = 400 * time.Microsecond
			options.Size = 1400 // 28 Mbit/s
			flood, err := c.StartUDP(from, to, options)
			c.must(err)
			c.awaitSent("five seconds of it", flood, 12500)
			if report, err := flood.Report(c.ctx); err != nil || report.Lost == 0 {
				t.Fatalf("the queue never overflowed: %+v, %v", report, err)
			}
			c.wantMoves(0)
		})
	}
}

func TestAFlappingPortIsLeftOnceAndYetUsedInNeed(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: "[failback]\nhold_down = \"1s\"\n"})
	from, to := c.a.Ports[0], c.b.Ports[0]
	traffic := c.startTraffic(from, to)
	for range 10 {
		c.must(from.Cut())
		c.awaitCode(from, to, "no-carrier")
		c.must(from.Plug())
		c.awaitCode(from, to, api.CodeHoldDown)
	}
	traffic.dwell(2) // twice the first hold-down
	if link := c.link(from, to); link.Generation != 1 || link.Code != api.CodeHoldDown {
		t.Errorf("after ten flaps: %+v", link)
	}
	c.must(c.a.Ports[1].Cut())
	c.awaitVia(from, to, "eth0")
	traffic.recovers()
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
