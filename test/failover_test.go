package test

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

func blackhole(directions lab.Direction) func(*lab.Port) error {
	return func(p *lab.Port) error { return p.Blackhole(directions) }
}

func TestFailoverAndFailback(t *testing.T) {
	faults := []struct {
		name, code     string
		inject, repair func(*lab.Port) error
	}{
		{"carrier", "no-carrier", (*lab.Port).Cut, (*lab.Port).Plug},
		{"admin down", "admin-down", (*lab.Port).SetDown, (*lab.Port).SetUp},
		{"silent", api.CodeSilent, blackhole(lab.BothWays), blackhole(lab.Neither)},
		{"outbound", api.CodeSilent, blackhole(lab.Outbound), blackhole(lab.Neither)},
		{"inbound", api.CodeSilent, blackhole(lab.Inbound), blackhole(lab.Neither)},
	}
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		for _, fault := range faults {
			t.Run(fault.name, func(t *testing.T) {
				t.Parallel()
				c := newProtectedCluster(t, lab.Spec{IPv6: ipv6, Settings: quickFailback})
				from, to := c.a.Ports[0], c.b.Ports[0]
				streams := c.startTraffic(from, to)

				for _, ends := range [][2]*lab.Port{{from, to}, {to, from}} {
					victim, other := ends[0], ends[1]
					c.must(fault.inject(victim))
					streams.flows()
					c.awaitVia(from, to, "eth1")
					link := c.awaitCode(victim, other, fault.code)
					if !link.OnBackup || link.Protected || link.Reason == "" {
						t.Errorf("on its only backup, the link is %+v", link)
					}
					c.startTraffic(from, to).losesNothing() // new connections work too
					streams.flows()

					c.must(fault.repair(victim), c.AwaitHome(c.ctx))
					streams.leavesBy(from)
					streams.losesNothing()
				}
				c.wantMoves(4)
			})
		}
	})
}

func TestEveryHomeIsProtected(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3, Rails: 3, Settings: quickFailback})
	var all []*traffic
	for rail := range 3 {
		all = append(all, c.startTraffic(c.Nodes[rail].Ports[rail], c.Nodes[(rail+1)%3].Ports[rail]))
	}
	for rail := range 3 {
		c.must(c.BlackholeRail(rail, lab.BothWays))
		for _, streams := range all {
			streams.flows()
		}
		c.must(c.BlackholeRail(rail, lab.Neither), c.AwaitHome(c.ctx))
	}
}

// With eight IPv6 rails, a node's state for one peer does not fit in one datagram.
func TestManyRails(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3, Rails: 8, IPv6: true, Settings: quickFailback})
	from, to := c.a.Ports[7], c.c.Ports[7]
	streams := c.startTraffic(from, to)
	for _, rail := range []int{7, 0, 1, 2, 3, 4, 5} {
		c.must(c.a.Ports[rail].Cut())
		streams.flows()
	}
	c.awaitVia(from, to, "eth6")
}

func TestOnlyTheLinksOfABrokenPathMove(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Nodes: 3})
	broken, bystander := c.startTraffic(c.a.Ports[0], c.b.Ports[0]), c.startTraffic(c.a.Ports[0], c.c.Ports[0])
	c.must(c.b.Ports[0].Blackhole(lab.Inbound))
	broken.flows()
	c.awaitLog(c.a, "moved 1 link to eth1")
	bystander.losesNothing()
	if link := c.link(c.a.Ports[0], c.c.Ports[0]); link.Generation != 0 {
		t.Errorf("the link to c moved: %+v", link)
	}
}

func TestOneWayTraffic(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	stream, err := c.StartUDP(c.a.Ports[0], c.b.Ports[0], lab.UDPOptions{Interval: time.Millisecond, OneWay: true})
	c.must(err, lab.Pause(c.ctx, time.Second))
	c.wantMoves(0)
	c.must(c.b.Ports[0].Blackhole(lab.Inbound))
	_, err = stream.Report(c.ctx)
	c.must(err)
}

func TestSecondFailureNoPathAndRecovery(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newProtectedCluster(t, lab.Spec{Rails: 3, IPv6: ipv6, Settings: "[failback]\nhold_down = \"1h\""})
		c.must(c.a.Sysctl("ipv4/conf/all/rp_filter", "2"))
		from, to := c.a.Ports[0], c.b.Ports[0]
		streams := c.startTraffic(from, to)

		c.must(from.SetDown())
		c.awaitVia(from, to, "eth1")
		c.must(c.b.Ports[1].Blackhole(lab.BothWays))
		c.awaitVia(from, to, "eth2")
		streams.flows()

		c.must(c.a.Ports[2].Cut())
		link := c.awaitCode(from, to, api.CodeNoPath)
		if link.State != api.StateDown || !strings.Contains(link.Reason, "eth2 has no carrier") {
			t.Errorf("with no path, the link is %+v", link)
		}
		c.awaitLog(c.a, "no path left")
		c.awaitLog(c.b, "no path left")

		// A hold-down never keeps a link off the only path that works.
		c.must(c.b.Ports[1].Blackhole(lab.Neither))
		c.awaitVia(from, to, "eth1")
		streams.recovers()
		c.awaitLog(c.a, "found a path again")
	})
}

func TestHomeAndStandbyFailTogether(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Rails: 3})
	streams := c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	c.must(c.BlackholeRail(1, lab.BothWays), c.BlackholeRail(0, lab.BothWays))
	streams.flows()
	c.awaitVia(c.a.Ports[0], c.b.Ports[0], "eth2")
}

func TestCarrierEventThatTheKernelHoldsBack(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{LateCarrier: true, Settings: "[detect]\nsilence = \"10s\""})
	paced := c.newPacer(c.a.Ports[0], c.b.Ports[0])
	c.await("a datagram", func() bool { return paced.send(1) == 0 })
	// With the daemon stopped no event is read, and a local repair would lose datagrams first. So no loss shows that
	// the egress program has read the carrier itself.
	c.must(c.a.Process().Signal(syscall.SIGSTOP), c.a.SpendCarrierEvent(), c.a.Ports[0].Cut())
	if lost := paced.send(10); lost > 0 {
		t.Errorf("lost %d datagrams", lost)
	}
	c.must(c.a.Process().Signal(syscall.SIGCONT))
	c.awaitLog(c.a, "eth0 has no carrier (seen by netlink): moved 1 link to eth1")
}

func TestDeviceRemovedAndReplaced(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newProtectedCluster(t, lab.Spec{IPv6: ipv6, Settings: quickFailback})
		from, to := c.a.Ports[0], c.b.Ports[0]
		streams := c.startTraffic(from, to)
		c.must(from.Remove())
		streams.recovers()
		c.awaitCode(from, to, "no-device")

		// By itself, b's stack would keep the old MAC address for an hour.
		c.shell(c.b, "sysctl -qw net.ipv6.neigh.eth0.delay_first_probe_time=3600")
		c.must(from.Install(), c.AwaitHome(c.ctx))
		streams.recovers()
		streams.leavesBy(from)
		c.await("the address leaving lo", func() bool {
			return !strings.Contains(c.shell(c.a, "ip address show lo"), from.Address.String())
		})
	})
}

func TestFailbackWaitsForTheHoldDownOrForEver(t *testing.T) {
	t.Parallel()
	for code, settings := range map[string]string{
		api.CodeHoldDown:    "[failback]\nhold_down = \"1h\"",
		api.CodeFailbackOff: "[failback]\nhold_down = \"0s\"\nauto = false",
	} {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			c := newProtectedCluster(t, lab.Spec{Settings: settings})
			from, to := c.a.Ports[0], c.b.Ports[0]
			streams := c.startTraffic(from, to)
			c.must(from.Cut())
			c.awaitVia(from, to, "eth1")
			c.must(from.Plug(), c.Protect(c.ctx))
			c.awaitCode(from, to, code)
			streams.leavesBy(c.a.Ports[1])
			c.wantMoves(1)

			c.must(c.a.Ports[1].Cut())
			streams.flows()
			c.awaitVia(from, to, "eth0")
		})
	}
}

func TestNoFailbackOntoAPortThatHasCarrierButDrops(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Settings: "[failback]\nhold_down = \"0s\""})
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startTraffic(from, to)
	c.must(from.Cut(), from.Blackhole(lab.Outbound))
	streams.flows()
	c.must(from.Plug())
	c.awaitCode(from, to, api.CodeSilent)
	c.must(lab.Pause(c.ctx, time.Second))
	streams.losesNothing()
	c.wantMoves(1)
}
