package test

import (
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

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
