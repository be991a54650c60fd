package test

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

// dropInRouter has the router drop the packets from a port that match an nft expression.
func (c *cluster) dropInRouter(from *lab.Port, words string) {
	c.t.Helper()
	c.inFabric(`nft "table inet faults { chain forward { type filter hook forward priority 0;
		iifname %s %s drop; }; }"`, from.SwitchPort(), words)
}

// The standby is idle and clean, so only the way in which samples are lost keeps the link where it is.
func TestNothingMovesForAPolicer(t *testing.T) {
	t.Parallel()
	for name, limit := range map[string]string{
		"bytes":   "limit rate over 1000 kbytes/second",
		"packets": "limit rate over 1000/second burst 20 packets",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newProtectedCluster(t, routed4)
			from, to := c.a.Ports[0], c.b.Ports[0]
			c.dropInRouter(from, limit)
			flood, err := c.StartUDP(from, to, lab.UDPOptions{Interval: time.Millisecond, Size: 1400})
			c.must(err)
			c.awaitSent("six seconds of it", flood, 6000)
			if report, err := flood.Report(c.ctx); err != nil || report.Err != nil || report.Lost == 0 {
				t.Fatalf("the policer dropped nothing, or a datagram came twice: %+v, %v", report, err)
			}
			c.wantMoves(0)
		})
	}
}

func TestNothingMovesForAnotherHostsBursts(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3})
	from, to := c.a.Ports[0], c.b.Ports[0]
	c.inFabric("tc qdisc add dev %s root tbf rate 20mbit burst 4k limit 1m", to.SwitchPort())
	streams := c.startTraffic(from, to)
	// Each burst takes 50 ms to drain.
	options := lab.UDPOptions{Interval: time.Microsecond, Size: 1400, OneWay: true, Burst: 87, Rest: time.Second}
	bursts, err := c.StartUDP(c.c.Ports[0], to, options)
	c.must(err)
	c.await("five bursts", func() bool {
		sent, _ := bursts.Progress()
		return sent >= 5*options.Burst
	})
	streams.losesNothing()
	c.wantMoves(0)
}

// Other traffic keeps the path from falling silent, and no daemon moves the link.
func TestAFlowOnADeadTrunkMemberIsRepaired(t *testing.T) {
	t.Parallel()
	start := func(c *cluster, isReply bool) *lab.TCPStream {
		from, to := c.a.Ports[0], c.b.Ports[0]
		_, udpErr := c.StartUDP(from, to, lab.UDPOptions{Interval: trafficInterval / 2})
		stream, err := c.StartTCPFrom(c.ctx, c.a, &net.TCPAddr{Port: 30000}, to, trafficInterval)
		c.must(udpErr, err)
		_, err = stream.Report(c.ctx)
		c.must(err)
		c.killDaemons()
		if isReply {
			c.dropInRouter(to, "tcp dport 30000")
		} else {
			c.dropInRouter(from, "tcp sport 30000")
		}
		return stream
	}
	control := newCluster(t, routed4)
	stream := start(control, false)
	ctx, cancel := context.WithTimeout(control.ctx, time.Second)
	defer cancel()
	if _, err := stream.Report(ctx); err == nil {
		t.Fatal("without nicd, the flow goes on")
	}
	control.Close()

	for _, isReply := range []bool{false, true} {
		c := newProtectedCluster(t, routed4)
		_, err := start(c, isReply).Report(c.ctx)
		c.must(err)
		c.Close()
	}
}

func TestALinkLeavesATrunkWithADeadMember(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newProtectedCluster(t, lab.Spec{Topology: lab.Routed, IPv6: ipv6, Settings: quickFailback})
		from, to := c.a.Ports[0], c.b.Ports[0]
		streams := c.startTraffic(from, to)
		c.dropInRouter(from, "meta l4proto { tcp, udp } th sport & 3 == 0")
		c.awaitVia(from, to, "eth1")
		c.await("the cause", func() bool {
			link := c.link(from, to)
			return link.Code == api.CodeLossy && strings.Contains(link.Reason, "dead member of a trunk")
		})
		streams.recovers()
		streams.dwell(2)
		streams.losesNothing()
		c.inFabric("nft delete table inet faults")
		c.must(c.AwaitHome(c.ctx))
	})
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
