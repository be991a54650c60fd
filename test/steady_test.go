package test

import (
	"syscall"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

func TestNothingMovesWhileADaemonIsStopped(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	streams := c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	_, err := c.StartUDP(c.a.Ports[1], c.b.Ports[1], lab.UDPOptions{Interval: time.Millisecond, OneWay: true})
	c.must(err)
	for _, ends := range [][2]*lab.Node{{c.b, c.a}, {c.a, c.b}} {
		stopped, other := ends[0], ends[1]
		c.must(stopped.Process().Signal(syscall.SIGSTOP))
		c.awaitCode(other.Ports[0], stopped.Ports[0], api.CodePeerQuiet)
		c.must(stopped.Process().Signal(syscall.SIGCONT), c.Protect(c.ctx))
		c.awaitLog(stopped, "the daemon did not run for")
	}
	streams.losesNothing()
	c.wantMoves(0)
}

// This test is not parallel: it would starve the others.
func TestNothingMovesUnderCPUStress(t *testing.T) {
	c := newProtectedCluster(t, lab.Spec{})
	streams := c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	_, err := c.StartUDP(c.b.Ports[1], c.a.Ports[1], lab.UDPOptions{Interval: time.Millisecond, OneWay: true})
	c.must(err)
	c.shell(c.a, "stress-ng --cpu 8 --timeout 10 --temp-path %s", c.Dir)
	streams.losesNothing()
	c.wantMoves(0)
}

func TestTheDaemonActsOnTheTruthAfterNetlinkOverflows(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: quickFailback})
	from, to := c.a.Ports[0], c.b.Ports[0]
	c.must(c.a.Process().Signal(syscall.SIGSTOP))
	c.shell(c.a, "ip link add churn type veth; ip link set churn up; "+
		"seq -f 'link set churn alias %%g' 5000 | ip -batch -")
	// The last column but one counts what the kernel dropped for want of room.
	if overflowed := c.shell(c.a, "awk 'NR > 1 && $(NF-1) > 0' /proc/net/netlink"); overflowed == "" {
		t.Fatal("no netlink socket overflowed")
	}
	c.must(from.Cut(), c.a.Process().Signal(syscall.SIGCONT))
	c.awaitCode(from, to, "no-carrier")
	c.must(from.Plug(), c.AwaitHome(c.ctx))
}

func TestAStallDoesNotMakeAnUnresponsivePeerLookGone(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startTraffic(from, to)
	c.must(c.BlackholeRail(0, lab.BothWays))
	c.awaitVia(from, to, "eth1")
	streams.flows()
	c.b.Kill()
	c.await("b being quiet", func() bool { return c.status(c.a).Peers[0].Code == api.CodePeerQuiet })
	for range 2 {
		c.must(
			c.a.Process().Signal(syscall.SIGSTOP),
			lab.Pause(c.ctx, 2500*time.Millisecond),
			c.a.Process().Signal(syscall.SIGCONT),
		)
		c.wantMoves(1)
		streams.losesNothing()
	}
}
