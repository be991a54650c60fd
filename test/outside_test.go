package test

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

// A loneNode is a flat lab in which only a runs nicd. b is its gateway.
type loneNode struct {
	*cluster
	home, backup, gateway *lab.Port
}

func newLoneNode(t *testing.T, spec lab.Spec) *loneNode {
	t.Helper()
	spec.Settings += quickFailback
	c := newCluster(t, spec)
	home, gateway, err := hosts.StandAlone(c.ctx, c.Lab)
	c.must(err)
	return &loneNode{c, home, c.a.Ports[1], gateway}
}

func (n *loneNode) protect() {
	n.t.Helper()
	n.must(n.a.StartDaemon(), n.a.AwaitProtected(n.ctx))
}

func (c *cluster) awaitOutside(port *lab.Port, what string, holds func(api.OutsidePort) bool) (found api.OutsidePort) {
	c.t.Helper()
	err := lab.Await(c.ctx, func() bool {
		ports := c.status(port.Node).Outside.Ports
		at := slices.IndexFunc(ports, func(p api.OutsidePort) bool { return p.Device == port.Device })
		if at >= 0 {
			found = ports[at]
		}
		return at >= 0 && holds(found)
	})
	if err != nil {
		c.t.Fatalf("never saw %s %s: %+v", port, what, found)
	}
	return found
}

func (c *cluster) awaitCable(port, via *lab.Port) {
	c.t.Helper()
	c.awaitOutside(port, "by the cable of "+via.Device, func(p api.OutsidePort) bool {
		return p.Via == via.Device && (p.Protected || port != via)
	})
}

func (c *cluster) awaitOutsideCode(port *lab.Port, code string) api.OutsidePort {
	c.t.Helper()
	return c.awaitOutside(port, "with the code "+code, func(p api.OutsidePort) bool { return p.Code == code })
}

func (c *cluster) wantTakeoverMoves(node *lab.Node, want int) {
	c.t.Helper()
	if got := c.status(node).Outside.Moves; got != want {
		c.t.Fatalf("%s changed cables %d times, want %d", node.Name, got, want)
	}
}

// wantCutOff checks that a stream loses fifty datagrams in a row.
func (c *cluster) wantCutOff(stream *lab.UDPStream) {
	c.t.Helper()
	sent, _ := stream.Progress()
	c.awaitSent("50 more datagrams", stream, sent+50)
	if _, newest := stream.Progress(); newest > sent {
		c.t.Fatalf("datagram %d got through", newest)
	}
}

// connectAfresh connects between two ports that must first resolve each other.
func (c *cluster) connectAfresh(from, to *lab.Port) {
	c.t.Helper()
	for _, node := range []*lab.Node{from.Node, to.Node} {
		c.shell(node, "ip -4 neighbour flush all; ip -6 neighbour flush all")
	}
	_, err := c.StartTCPFrom(c.ctx, from.Node, &net.TCPAddr{IP: from.Address.AsSlice()}, to, 100*trafficInterval)
	c.must(err)
}

var cableFaults = []struct {
	name, code string
	begin, end func(*lab.Port) error
}{
	{"cut", "no-carrier", (*lab.Port).Cut, (*lab.Port).Plug},
	{"silent", api.CodeSilent, blackhole(lab.BothWays), blackhole(lab.Neither)},
	{"outbound", api.CodeSilent, blackhole(lab.Outbound), blackhole(lab.Neither)},
	{"inbound", api.CodeSilent, blackhole(lab.Inbound), blackhole(lab.Neither)},
}

func TestATakeoverCarriesAHostAndItsPodThroughEachFault(t *testing.T) {
	onFabrics(t, []lab.Spec{flat4, flat6}, func(t *testing.T, spec lab.Spec) {
		n := newLoneNode(t, spec)
		pod := n.addPod(n.home)
		own, pods := n.startTraffic(n.home, n.gateway), n.startTraffic(pod, n.gateway)
		n.must(n.home.Blackhole(lab.BothWays))
		n.wantCutOff(own.udp[0])
		n.must(n.home.Blackhole(lab.Neither))
		n.protect()

		for i, fault := range cableFaults {
			n.must(fault.begin(n.home))
			n.awaitCable(n.home, n.backup)
			n.awaitOutsideCode(n.home, fault.code)
			n.connectAfresh(n.gateway, n.home)
			n.connectAfresh(n.gateway, pod)
			own.flows() // flushing the neighbours may lose a datagram too
			pods.flows()
			n.shell(n.a, "curl -sf --unix-socket $NICD_RUN_DIR/control.sock http://nicd/metrics | "+
				"grep -x 'nicd_outside_protected 0'")
			if health := n.status(n.a).Health(false); health.Healthy || !strings.HasPrefix(health.Message, "eth0 ") {
				t.Fatalf("%s: %v", fault.name, health)
			}
			n.must(fault.end(n.home))
			n.awaitCable(n.home, n.home)
			own.losesNothing()
			pods.losesNothing()
			n.wantTakeoverMoves(n.a, 2*(i+1))
		}
	})
}

func TestADrainMovesAllOfAPortsTrafficAndLosesNothing(t *testing.T) {
	onFabrics(t, []lab.Spec{flat4, flat6}, func(t *testing.T, spec lab.Spec) {
		n := newLoneNode(t, spec)
		pod, neighbour := n.addPod(n.home), n.addPod(n.backup)
		all := []*traffic{
			n.startTraffic(n.home, n.gateway), n.startTraffic(pod, n.gateway), n.startTraffic(pod, neighbour),
		}
		losesNothing := func() {
			t.Helper()
			for _, streams := range all {
				streams.losesNothing()
			}
		}
		n.protect()
		n.wantExit(n.a, 1, "no port would be left", "drain", "a/eth0", "a/eth1")
		n.wantExit(n.a, 0, "drained", "drain", "a/eth0")
		losesNothing()
		n.wantExit(n.a, 1, "no port would be left", "drain", "a/eth1")
		n.must(n.home.Blackhole(lab.BothWays))
		losesNothing()
		n.connectAfresh(neighbour, pod)

		all[0].flows()
		n.a.Kill()
		n.must(n.a.StartDaemon())
		n.awaitOutsideCode(n.home, api.CodeSilent)
		all[0].losesNothing()
		n.must(n.home.Blackhole(lab.Neither))
		n.awaitOutsideCode(n.home, api.CodeHeld)
		n.wantExit(n.a, 0, "undrained", "undrain", "a/eth0")
		n.awaitCable(n.home, n.home)
		n.must(n.backup.Blackhole(lab.BothWays))
		all[0].losesNothing()
	})
}

func TestNoTakeoverFollowsWhenOnlyTheWatchedHostIsDown(t *testing.T) {
	t.Parallel()
	spec := flat4
	spec.Nodes = 3
	n := newLoneNode(t, spec)
	n.protect()
	streams := n.startTraffic(n.home, n.c.Ports[0])
	for range 2 {
		n.must(n.gateway.Blackhole(lab.BothWays))
		if port := n.awaitOutsideCode(n.home, api.CodeWatchDown); port.Protected {
			t.Fatalf("a silent fault would go unseen: %+v", port)
		}
		n.must(n.gateway.Blackhole(lab.Neither), n.a.AwaitProtected(n.ctx))
	}
	n.must(n.a.Process().Signal(syscall.SIGSTOP))
	streams.losesNothing()
	n.must(n.a.Process().Signal(syscall.SIGCONT), n.a.AwaitProtected(n.ctx))
	n.wantTakeoverMoves(n.a, 0)

	n.must(n.gateway.Cut())
	n.awaitOutsideCode(n.home, api.CodeWatchDown)
	n.must(n.home.Cut())
	streams.flows()
}

func TestTheKernelTakesOverForALostCarrierWithNoDaemon(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	filters := func() string { return n.shell(n.a, "bridge fdb show | grep -v 33:33:ff | sort") }
	before := filters()
	// Before Linux 6.6, leaving would remove a clsact qdisc that nicd had added, and the kernel drops packets then.
	n.shell(n.a, "tc qdisc add dev eth0 clsact; tc qdisc add dev eth1 clsact")
	n.protect()
	streams := n.startTraffic(n.home, n.gateway)
	n.a.Kill()
	n.must(n.home.Cut())
	streams.flows()
	n.connectAfresh(n.gateway, n.home)
	n.must(n.home.Plug(), n.backup.Cut())
	streams.flows()
	n.must(n.backup.Plug(), n.home.Cut())
	streams.flows()

	cleanup := []string{"cleanup", "--config", n.ConfigPath(), "--state-dir", n.a.StateDir()}
	n.wantExit(n.a, 1, "eth0 is taken over", cleanup...)
	n.must(n.a.StartDaemon())
	n.awaitCable(n.home, n.backup)
	n.wantExit(n.a, 1, "eth0 has no carrier", "leave")
	streams.losesNothing()
	if filters() == before {
		t.Fatal("the MAC filters have no new address")
	}
	n.must(n.home.Plug())
	n.awaitCable(n.home, n.home)
	n.wantExit(n.a, 0, "", "leave")
	streams.losesNothing()
	if after := filters(); after != before {
		t.Fatalf("the MAC filters were\n%sand are\n%s", before, after)
	}
}

func TestATakeoverFollowsAPortThatIsSetDown(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	n.protect()
	streams := n.startTraffic(n.home, n.gateway)
	n.must(n.home.SetDown())
	n.awaitOutsideCode(n.home, "admin-down")
	_, _ = streams.report() // a socket may see an error while the routes change
	streams.flows()
	n.must(n.home.SetUp())
	n.shell(n.a, "ip route add default via %s dev eth0", n.gateway.Address)
	n.awaitCable(n.home, n.home)
	streams.flows()
}

func TestAPortBehindPortSecurityIsNoBackup(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	n.inFabric("bridge link set dev a-eth1 learning off locked on; bridge fdb replace %s dev a-eth1 master static",
		n.portMAC(n.backup))
	n.must(n.a.StartDaemon())
	n.awaitOutsideCode(n.home, api.CodeNoBackup)
	n.awaitOutsideCode(n.backup, api.CodeNoBackup)
	n.awaitOutput(n.a, 1, "eth1 gets no answer to a second MAC address", "doctor", "--config", n.ConfigPath())
	streams := n.startTraffic(n.home, n.gateway)
	n.awaitOutput(n.a, 0, "NOT COVERED", "status")
	n.wantExit(n.a, 1, "that nicd cannot move", "drain", "a/eth0")
	n.wantExit(n.a, 0, "drained", "drain", "a/eth0", "--force")
	streams.losesNothing()
}

func TestAPortComesBackWhenItsBackupIsSilentToo(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	n.protect()
	streams := n.startTraffic(n.home, n.gateway)
	n.must(n.home.Blackhole(lab.BothWays))
	n.awaitCable(n.home, n.backup)
	n.must(n.backup.Blackhole(lab.BothWays))
	n.awaitOutsideCode(n.backup, api.CodeNoBackup)
	sent, _ := streams.udp[0].Progress()
	n.awaitSent("the gateway's last answer grow old", streams.udp[0], sent+int(2*time.Second/trafficInterval))
	n.must(n.home.Blackhole(lab.Neither))
	n.awaitCable(n.backup, n.home)
	_, _ = streams.report() // the gateway may have been unreachable for a socket
	streams.flows()
}

func (c *cluster) portMAC(port *lab.Port) net.HardwareAddr {
	c.t.Helper()
	attributes, err := port.Attributes()
	c.must(err)
	return attributes.HardwareAddr
}

// The router answers for either rail's gateway on both rails, so only the announcements tell them from one segment.
func TestPortsOnSeparateSegmentsAreNoBackups(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{Topology: lab.Meshed})
	c.must(c.WriteConfig(strings.Replace(c.Config(), "[[node]]", "[outside]\nprotect = true\n[[node]]", 1)))
	c.wantExit(c.a, 0, "reloaded", "reload")
	c.awaitLog(c.a, "eth0 is not protected toward hosts without nicd: eth0 shares its Ethernet segment with no other")
	c.awaitOutput(c.a, 1, "run nicd at the far end", "doctor", "--config", c.ConfigPath())
	c.wantExit(c.a, 3, "hosts without nicd", "wait", "--timeout", "1s")
	streams := c.startTraffic(c.a.Ports[0], c.b.Ports[0])
	c.must(c.a.Ports[0].Cut())
	streams.flows()
	c.wantTakeoverMoves(c.a, 0)
}

func TestPortsInTwoSubnetsOfOneSegmentAreBackups(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat4)
	n.backup = n.a.NewPort(1, "eth1", "10.1.0.1/16")
	n.a.Ports[1] = n.backup
	n.shell(n.a, "ip address flush eth1; ip address add 10.1.0.1/16 dev eth1")
	n.shell(n.b, "ip address add 10.1.0.2/16 dev eth0; sysctl -qw net.ipv4.conf.all.arp_ignore=2")
	const settings = "key_file = 'key'\n[outside]\nprotect = true\nwatch = ['%s', '10.1.0.2']\n"
	n.must(n.WriteConfig(fmt.Sprintf(settings, n.gateway.Address) + n.Entry(n.a)))
	n.protect()
	streams := n.startTraffic(n.home, n.gateway)
	n.must(n.home.Blackhole(lab.BothWays))
	streams.flows()
}

func TestATakeoverGetsSolicitationsFromASwitchThatSnoops(t *testing.T) {
	t.Parallel()
	n := newLoneNode(t, flat6)
	n.inFabric("ip link set rail0 type bridge mcast_snooping 1 mcast_query_response_interval 100; " +
		"ip link set rail0 type bridge mcast_querier 1; ip link set a-eth1 type bridge_slave mcast_flood off")
	n.protect()
	n.must(n.home.Cut())
	n.awaitCable(n.home, n.backup)
	group := fmt.Sprintf("a-eth1 grp ff02::1:ff00:%d ", n.home.Address.As16()[15])
	n.await("the home's group on the backup's switch port", func() bool {
		return strings.Contains(n.shell(n.a, "nsenter --net=%s bridge mdb show", n.Fabric.Path()), group)
	})
}

func TestATakeoverKeepsTheDropsOfTheHomesFilters(t *testing.T) {
	t.Parallel()
	s := newControl(t, flat4, hosts.FinalEgressFilter)
	home, _, err := hosts.StandAlone(s.ctx, s.Lab)
	s.must(err, s.a.StartDaemon(), s.a.AwaitProtected(s.ctx), home.Blackhole(lab.Inbound))
	s.awaitCable(home, s.a.Ports[1])
	s.flushNeighbours()
	allowed, forbidden := s.services[len(s.services)-2], s.services[len(s.services)-1]
	s.check("in a takeover", allowed, s.connect("in a takeover", allowed).Exchange(s.ctx, 256<<10))
	s.wantDropped("in a takeover", forbidden)
}

// A takeover carries the links' probes too, so the links must not count its port as a second path.
func TestLinksLeaveAPortThatIsTakenOver(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{Topology: lab.Flat, Nodes: 3, Settings: quickFailback})
	home, peer, server := c.a.Ports[0], c.b.Ports[0], c.c.Ports[0]
	config := fmt.Sprintf("key_file = 'key'\n%s[outside]\nprotect = true\nwatch = ['%s']\n", c.Settings, server.Address)
	c.must(c.c.Ports[1].Remove(), c.WriteConfig(config+c.Entry(c.a)+c.Entry(c.b)), c.a.StartDaemon(), c.b.StartDaemon())
	c.must(c.a.AwaitProtected(c.ctx), c.b.AwaitProtected(c.ctx))
	linked, outside := c.startTraffic(home, peer), c.startTraffic(home, server)

	for _, fault := range cableFaults[:2] {
		c.must(fault.begin(home))
		c.awaitCable(home, c.a.Ports[1])
		c.await("the link on its backup, and unprotected", func() bool {
			link := c.link(home, peer)
			return link.Via == "eth1" && link.State == api.StateUp && !link.Protected
		})
		linked.flows()
		outside.flows()
		c.must(fault.end(home), c.AwaitHome(c.ctx))
		linked.losesNothing()
		outside.losesNothing()
	}
	for _, command := range []string{"drain", "undrain"} {
		c.wantExit(c.b, 0, command+"ed", command, "a/eth0")
		linked.losesNothing()
		outside.losesNothing()
	}
	c.must(c.AwaitHome(c.ctx))
	c.wantTakeoverMoves(c.a, 6)
}
