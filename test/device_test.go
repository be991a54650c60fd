package test

import (
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
)

func (c *cluster) onDevice(port *lab.Port, work func(ifindex int) error) {
	c.t.Helper()
	c.must(port.Node.Do(func() error {
		device, err := netlink.LinkByName(port.Device)
		if err != nil {
			return err
		}
		return work(device.Attrs().Index)
	}))
}

// programs counts all programs on a port's two hooks, nicd's or not.
func (c *cluster) programs(port *lab.Port) int {
	c.t.Helper()
	filters := c.shell(port.Node, "tc filter show dev %[1]s ingress; tc filter show dev %[1]s egress", port.Device)
	count := strings.Count(filters, "direct-action")
	c.onDevice(port, func(ifindex int) error {
		for _, hook := range []ebpf.AttachType{ebpf.AttachTCXIngress, ebpf.AttachTCXEgress} {
			if found, err := link.QueryPrograms(link.QueryOptions{Target: ifindex, Attach: hook}); err == nil {
				count += len(found.Programs)
			}
		}
		return nil
	})
	return count
}

func TestWhatOthersRemoveIsPutBack(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startTraffic(from, to)
	c.must(from.SetDown())
	c.awaitVia(from, to, "eth1")
	c.shell(c.a, "ip route flush table all proto 74; ip rule delete lookup 7499; ip neighbour flush nud all dev eth1")
	streams.recovers()
	c.awaitLog(c.a, "systemd-networkd does that")
	if entries := strings.Count(c.a.Log(), "put back"); entries != 1 {
		t.Errorf("%d entries for one cause", entries)
	}
	c.onDevice(c.a.Ports[1], func(ifindex int) error {
		_, err := bpf.Detach(ifindex, nil)
		return err
	})
	c.awaitLog(c.a, "put back its programs on 1 port")
	c.awaitVia(from, to, "eth1")
	streams.recovers()
}

func TestAProgramThatEndsTheChainDoesNotBlindNicd(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	from, to := c.a.Ports[0], c.b.Ports[0]
	const endChain, passOn = 0, -1
	goFirst := func(port *lab.Port, verdict int32) {
		other := c.newVerdictProgram(verdict)
		defer other.Close()
		c.onDevice(port, func(ifindex int) error {
			return link.RawAttachProgram(link.RawAttachProgramOptions{
				Target: ifindex, Program: other, Attach: ebpf.AttachTCXIngress, Anchor: link.Head(),
			})
		})
	}
	goFirst(from, endChain)
	c.must(c.Protect(c.ctx))

	// Getting back in front leaves no gap.
	c.startTraffic(c.a.Ports[1], c.b.Ports[1])
	goFirst(c.a.Ports[1], passOn)
	c.awaitLog(c.a, "put back its programs")
	c.wantMoves(0)
	goFirst(c.a.Ports[1], endChain)
	c.await("a second repair", func() bool { return strings.Count(c.a.Log(), "put back its programs") == 2 })
	c.must(c.AwaitHome(c.ctx))
	c.a.Kill()
	c.must(c.Protect(c.ctx))
	streams := c.startTraffic(from, to)
	c.must(from.Blackhole(lab.BothWays))
	c.awaitVia(from, to, "eth1")
	streams.recovers()
	if count := c.programs(from); count != 3 {
		t.Errorf("%d programs, want nicd's two and the other", count)
	}
}

func TestAnAddressThatIsTakenAwayKeepsItsConnections(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newProtectedCluster(t, lab.Spec{IPv6: ipv6, Settings: quickFailback})
		from, to := c.a.Ports[0], c.b.Ports[0]
		streams := c.startTraffic(from, to)
		for _, awaitMove := range []bool{false, true} {
			c.must(from.Cut())
			if awaitMove {
				c.awaitVia(from, to, "eth1")
			}
			c.shell(c.a, "ip address flush dev eth0 scope global")
			streams.recovers()
			c.must(from.Plug())
			c.awaitCode(from, to, "no-address")
			c.must(from.SetUp(), c.AwaitHome(c.ctx))
		}
	})
}

func TestNoFailbackWhileTheAddressIsTentative(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{IPv6: true, Settings: quickFailback})
	from, to := c.a.Ports[0], c.b.Ports[0]
	streams := c.startTraffic(from, to)
	c.must(from.SetDown(), c.a.Sysctl("ipv6/conf/eth0/dad_transmits", "1000"))
	streams.recovers()
	c.shell(c.a, "ip link set eth0 up; ip address add %s/64 dev eth0", from.Address)
	c.awaitCode(from, to, "no-address")
	streams.dwell(1)
	streams.losesNothing()
	c.wantVia(from, to, "eth1")
	c.must(c.a.Sysctl("ipv6/conf/eth0/dad_transmits", "1"))
	c.shell(c.a, "ip address delete %[1]s/64 dev eth0; ip address add %[1]s/64 dev eth0", from.Address)
	c.must(c.AwaitHome(c.ctx))
	streams.losesNothing()
}

func TestABouncedBackupStillServes(t *testing.T) {
	t.Parallel()
	for name, topology := range map[string]lab.Topology{"switched": lab.Switched, "routed": lab.Routed} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newProtectedCluster(t, lab.Spec{Topology: topology, Settings: quickFailback})
			from, to := c.a.Ports[0], c.b.Ports[0]
			streams := c.startTraffic(from, to)
			c.must(c.a.Ports[1].SetDown(), c.a.Ports[1].SetUp(), c.AwaitHome(c.ctx), from.Cut())
			c.awaitVia(from, to, "eth1")
			streams.recovers()
			if strings.Contains(c.a.Log(), "put back") {
				t.Error("the routes that went with the device were blamed on another program")
			}
		})
	}
}

func TestDevicesThatComeLateOrChange(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Settings: quickFailback})
	from, to, spare := c.a.Ports[0], c.b.Ports[0], c.a.Ports[1]
	c.must(spare.Remove(), c.a.StartDaemon(), c.b.StartDaemon())
	c.awaitCode(from, to, api.CodeNoBackup)
	spare.Device = "new0"
	c.must(spare.Install(), spare.SetDown())
	c.shell(c.a, "ip link set new0 name eth1")
	spare.Device = "eth1"
	c.must(spare.SetUp(), c.Protect(c.ctx))
	streams := c.startTraffic(from, to)

	c.shell(c.b, "ip link set eth0 address 02:00:00:00:00:99")
	streams.recovers()
	c.must(c.AwaitHome(c.ctx))

	// A new ifindex and MAC while the daemon is away.
	c.must(c.a.Stop(), from.Remove(), from.Install(), c.Protect(c.ctx), c.AwaitHome(c.ctx))
	streams.recovers()
	if count := c.programs(from); count != 2 {
		t.Errorf("%d programs on the new device", count)
	}
}

func TestASmallerBackupIsFlaggedAndServes(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newCluster(t, lab.Spec{IPv6: ipv6})
		from, to := c.a.Ports[0], c.b.Ports[0]
		for _, port := range []*lab.Port{from, to, c.b.Ports[1]} {
			c.shell(port.Node, "ip link set %s mtu 9000", port.Device)
			c.inFabric("ip link set %s mtu 9000", port.SwitchPort())
		}
		c.must(c.Protect(c.ctx))
		c.awaitCode(to, from, api.CodeSmallBackup)
		c.wantExit(c.a, 0, "ip link set eth1 mtu 9000", "doctor", "--config", c.ConfigPath())
		streams := c.startTraffic(from, to)
		c.must(from.Cut())
		c.awaitVia(from, to, "eth1")
		streams.recovers()
		c.largeDatagramsCross(to, from)
	})
}
