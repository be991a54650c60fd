package test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

// mostLostToARepair allows for one datagram that goes unanswered, and one that starts a round of probes. On a busy
// machine, the answers may miss a few rounds.
const mostLostToARepair = 6

func TestTheKernelRepairsWithNoDaemon(t *testing.T) {
	onFabrics(t, []lab.Spec{rails4, rails6, flat4, flat6, routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		control := newCluster(t, spec)
		control.must(control.a.Ports[0].Blackhole(lab.BothWays))
		if lost := control.newPacer(control.a.Ports[0], control.b.Ports[0]).send(10); lost != 10 {
			t.Fatalf("without nicd, %d of 10 were lost", lost)
		}

		s := newProtectedSite(t, spec)
		from, to := s.a.Ports[0], s.b.Ports[0]
		paced := s.newPacer(from, to)
		s.killDaemons()
		for _, faulty := range []*lab.Port{from, to} {
			s.await("a datagram", func() bool { return paced.send(1) == 0 })
			s.must(faulty.Blackhole(lab.BothWays))
			if lost := paced.send(20); lost > mostLostToARepair {
				t.Errorf("a fault at %s lost %d datagrams", faulty, lost)
			}
			s.must(faulty.Blackhole(lab.Neither))
			s.await("the way back", func() bool {
				before := s.receivedBytes(to) + s.sentBytes(from)
				return paced.send(10) == 0 && s.receivedBytes(to)+s.sentBytes(from)-before >= 2*10*pacedSize
			})
		}

		streams := s.startTraffic(from, to)
		for _, directions := range []lab.Direction{lab.BothWays, lab.Outbound, lab.Inbound} {
			s.must(from.Blackhole(directions))
			streams.flows()
			s.flushNeighbours()
			streams.recovers()
			s.must(from.Blackhole(lab.Neither))
			streams.recovers()
		}
		s.must(s.a.StartDaemon())
		s.awaitOutput(s.a, 0, "local repairs, 0 moves", "status")
	})
}

// The datagrams are at least 0.1 ms apart, so a slower machine loses fewer. Without the quick rounds of probes, the
// repair would begin only after 2 ms.
func TestAFastStreamLosesAboutAMillisecond(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, rails4)
	from, to := s.a.Ports[0], s.b.Ports[0]
	paced := s.newPacer(from, to)
	s.killDaemons()
	var losses []int
	for range 5 {
		s.must(from.Blackhole(lab.Neither))
		s.await("the way back", func() bool {
			before := s.receivedBytes(to)
			return paced.send(10) == 0 && s.receivedBytes(to)-before >= 10*pacedSize
		})
		s.must(from.Blackhole(lab.BothWays))
		losses = append(losses, paced.sendAtOnce(40, 100*time.Microsecond))
	}
	slices.Sort(losses)
	if losses[len(losses)/2] > 10 || losses[len(losses)-1] == 0 {
		t.Errorf("five faults lost %v datagrams", losses)
	}
	s.must(s.a.StartDaemon())
	s.awaitOutput(s.a, 0, "local repairs", "status")
	s.shell(s.a, "curl -sf --unix-socket $NICD_RUN_DIR/control.sock http://nicd/metrics | "+
		"grep '^nicd_repairs_total.* [1-9]'")
}

// The router drops the standby's probes during the burst, as if their answers were still on their way.
func TestARepairOutlastsAnIdleTime(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, routed4)
	from, to := s.a.Ports[0], s.b.Ports[0]
	paced := s.newPacer(from, to)
	s.killDaemons()
	s.must(from.Blackhole(lab.BothWays))
	// A stall in the middle of a burst rightly ends the repair, so one whole burst is enough.
	s.await("a whole burst", func() bool {
		s.await("the repair", func() bool { return paced.send(1) == 0 })
		s.dropInRouter(s.a.Ports[1], "udp dport 7471")
		defer s.inFabric("nft delete table inet faults")
		s.must(lab.Pause(s.ctx, 150*time.Millisecond))
		return paced.sendAtOnce(5, 0) == 0
	})
}

// While a daemon starts, its ingress program runs in front of the earlier daemon's. The second program must not take a
// detoured packet, which the first has handed to the home port, for a sign that the home path works.
func TestARepairLastsWhileTwoIngressProgramsAreAttached(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, rails4)
	from, to := s.a.Ports[0], s.b.Ports[0]
	paced := s.newPacer(from, to)
	s.killDaemons()
	s.must(to.Node.Do(func() error { return runIngressProgramTwice(to.Device) }))
	s.must(from.Blackhole(lab.BothWays))
	if lost := paced.send(100); lost > mostLostToARepair {
		t.Errorf("lost %d datagrams", lost)
	}
}

// runIngressProgramTwice adds a device's tcx ingress program as a clsact filter too, which runs after it.
func runIngressProgramTwice(name string) error {
	device, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	index := device.Attrs().Index
	attached, err := link.QueryPrograms(link.QueryOptions{Target: index, Attach: ebpf.AttachTCXIngress})
	if err != nil {
		return err
	}
	program, err := ebpf.NewProgramFromID(attached.Programs[0].ID)
	if err != nil {
		return err
	}
	defer program.Close()
	qdisc := netlink.QdiscAttrs{LinkIndex: index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}
	place := netlink.FilterAttrs{LinkIndex: index, Parent: netlink.HANDLE_MIN_INGRESS, Protocol: unix.ETH_P_ALL}
	return errors.Join(
		netlink.QdiscAdd(&netlink.Clsact{QdiscAttrs: qdisc}),
		netlink.FilterAdd(&netlink.BpfFilter{FilterAttrs: place, Fd: program.FD(), DirectAction: true}),
	)
}

// The first datagram goes unanswered, and the second draws the probes. A busy machine may take one more.
func TestASparseStreamLosesTwoDatagrams(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, rails4)
	paced := s.newPacer(s.a.Ports[0], s.b.Ports[0])
	s.killDaemons()
	s.must(s.a.Ports[0].Blackhole(lab.BothWays))
	if lost := paced.send(10); lost == 0 || lost > 3 {
		t.Errorf("lost %d datagrams", lost)
	}
}

// TCP takes a packet that its device refuses for unsent, and ignores every acknowledgement of unsent data. So the
// connection would hang if it were told of the refusal of a packet whose copy has arrived.
func TestTCPSurvivesTheRefusalOfAPacketThatWasSentTwice(t *testing.T) {
	onFabrics(t, []lab.Spec{rails4, routed6}, func(t *testing.T, spec lab.Spec) {
		s := newProtectedSite(t, spec)
		from, to := s.a.Ports[0], s.b.Ports[0]
		paced := s.newPacer(from, to)
		client, server := s.newConnection(from, to)
		s.killDaemons()
		s.shell(s.a, "tc qdisc add dev eth0 root pfifo limit 0")
		if paced.send(1) == 0 {
			t.Fatal("the queue took a datagram")
		}

		segments := make([]byte, 8000)
		_, err := client.Write(segments)
		s.must(err)
		_, err = io.ReadFull(server, segments)
		s.must(err)
		_, err = server.Write(segments)
		s.must(err)
		_, err = io.ReadFull(client, segments)
		s.must(err)
	})
}

// countSYNs returns a function that gives the SYNs that a has sent since, and those that b has received.
func (s *site) countSYNs() func() (sent, received int) {
	s.t.Helper()
	const addCounter = `nft "table ip count { chain syn { type filter hook %s priority 0; tcp flags syn counter; }; }"`
	s.shell(s.a, addCounter, "output")
	s.shell(s.b, addCounter, "input")
	read := func(node *lab.Node) (count int) {
		_, err := fmt.Sscanf(s.shell(node, "nft list table ip count | grep -o 'packets [0-9]*'"), "packets %d", &count)
		s.must(err)
		return count
	}
	return func() (int, int) { return read(s.a), read(s.b) }
}

// On a flat fabric a link has two alternates, and both work if only the way between its two ports fails.
func TestALateSYNArrivesOnce(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, flat4)
	from, to := s.a.Ports[0], s.b.Ports[0]
	paced := s.newPacer(from, to)
	s.killDaemons()
	counts := s.countSYNs()
	for _, port := range []*lab.Port{from, to} {
		s.inFabric("bridge link set dev %s isolated on", port.SwitchPort())
	}
	paced.send(1)
	err := from.Node.Do(func() error {
		_, err := net.Dial("tcp", netip.AddrPortFrom(to.Address, 9).String())
		return err
	})
	if !errors.Is(err, unix.ECONNREFUSED) {
		t.Fatalf("got %v, want a refusal", err)
	}
	// The stack repeats the SYN if the reset is lost.
	if sent, received := counts(); sent != received {
		t.Errorf("sent %d, and received %d", sent, received)
	}
}

// No answer comes back, so the repeated SYN both follows a timeout and finds a long silence. Each calls for a copy.
func TestARetransmissionIsCopiedOnce(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, rails4)
	from, to := s.a.Ports[0], s.b.Ports[0]
	paced := s.newPacer(from, to)
	s.killDaemons()
	counts := s.countSYNs()
	s.must(from.Blackhole(lab.BothWays), s.a.Ports[1].Blackhole(lab.Inbound))
	paced.send(1)
	err := from.Node.Do(func() error {
		_, err := net.DialTimeout("tcp", netip.AddrPortFrom(to.Address, 9).String(), 2500*time.Millisecond)
		return err
	})
	if sent, received := counts(); sent < 2 || received != sent {
		t.Errorf("sent %d, and received %d: %v", sent, received, err)
	}
}

func TestARepairCarriesAllOfALinksTraffic(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		spec   lab.Spec
		setups []hosts.Setup
	}{
		"an overlay":           {rails4, []hosts.Setup{hosts.Overlay, hosts.WireLike}},
		"a routed overlay":     {routed6, []hosts.Setup{hosts.Overlay}},
		"pods":                 {flat4, []hosts.Setup{hosts.Pods}},
		"pods, across routers": {routed4, []hosts.Setup{hosts.Pods}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newProtectedSite(t, test.spec, test.setups...)
			connections := s.connectAll()
			s.killDaemons()
			for _, kind := range []string{"TCP", "UDP"} {
				s.must(s.a.Ports[0].Blackhole(lab.BothWays))
				for _, c := range connections {
					if kind == "TCP" {
						s.check("in a repair", c.service, c.Exchange(s.ctx, 1<<20))
					} else {
						s.probe("in a repair", c.service, 2*smallDatagram)
					}
				}
				s.must(s.a.Ports[0].Blackhole(lab.Neither), lab.Pause(s.ctx, dropWindow))
				s.wantAlive("after a repair", connections)
			}
		})
	}
}

// A probe is made from a packet that still awaits its checksum, which the device must not write into the probe.
func TestProbesFromTrafficAreSoundPackets(t *testing.T) {
	onFabrics(t, []lab.Spec{rails4, rails6}, func(t *testing.T, spec lab.Spec) {
		s := newProtectedSite(t, spec, hosts.Plain, hosts.Overlay, hosts.WireLike)
		from, to := s.a.Ports[0], s.b.Ports[0]
		connections := s.connectAll()
		s.killDaemons()
		tap, err := s.OpenTap(s.b.Namespace, "eth0")
		s.must(err, from.Blackhole(lab.Inbound))
		const port, probeSize = 7471, 32
		source, destination := netip.AddrPortFrom(from.Address, port), netip.AddrPortFrom(to.Address, port)
		for _, c := range connections {
			probes := 0
			s.await("probes from the flow "+c.service.Name, func() bool {
				s.check("in a repair", c.service, c.Exchange(s.ctx, 64<<10))
				s.probe("in a repair", c.service, 2*smallDatagram)
				for _, frame := range tap.Frames() {
					at := bytes.Index(frame.Start, []byte("nicdQ1A1"))
					if at < 0 {
						continue
					}
					probes++
					want := hosts.Datagram(source, destination, defaultTTL, frame.Start[at:])
					if frame.Size != at+probeSize || !bytes.HasSuffix(want, frame.Start[at-8:]) {
						t.Fatalf("flow %q gave the probe %x", c.service.Name, frame.Start)
					}
				}
				return probes >= 10
			})
		}
	})
}

func TestALinkLeavesADeadBackupWithNoDaemon(t *testing.T) {
	onFabrics(t, []lab.Spec{rails4, routed6}, func(t *testing.T, spec lab.Spec) {
		for _, sender := range []int{0, 1} {
			s := newProtectedSite(t, spec)
			s.detour(cableCut)
			paced := s.newPacer(s.Nodes[sender].Ports[0], s.Nodes[1-sender].Ports[0])
			streams := s.startTraffic(s.Nodes[sender].Ports[0], s.Nodes[1-sender].Ports[0])
			s.must(s.a.Stop(), s.b.Stop(), s.a.Ports[0].Plug(), s.a.Ports[1].Cut())
			streams.recovers()
			s.await("one-way traffic", func() bool { return paced.send(10) == 0 })
		}
	})
}

func TestTrafficFollowsANewGatewayWithNoDaemon(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, routed4)
	from, to := s.a.Ports[0], s.b.Ports[0]
	streams := s.startTraffic(from, to)
	s.must(s.a.Stop(), s.b.Stop(), s.a.Ports[1].Cut())
	s.must(s.Fabric.Do(func() error {
		cable, err := netlink.LinkByName(from.SwitchPort())
		if err != nil {
			return err
		}
		gateway, _ := netlink.ParseAddr("10.0.1.254/32")
		mac := []byte{2, 0, 0, 0, 0, 9}
		return errors.Join(netlink.AddrAdd(cable, gateway), netlink.LinkSetHardwareAddr(cable, mac))
	}))
	s.shell(s.a, "ip route replace 10.0.0.0/16 via 10.0.1.254")
	streams.recovers()
	streams.losesNothing()
}

func TestAPauseStopsRepairs(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, rails4)
	paced := s.newPacer(s.a.Ports[0], s.b.Ports[0])
	s.wantExit(s.a, 0, "paused", "pause")
	s.must(s.a.Ports[0].Blackhole(lab.BothWays))
	if lost := paced.send(10); lost != 10 {
		t.Errorf("%d of 10 were lost", lost)
	}
}

func TestAHeldPortIsARepairsLastResort(t *testing.T) {
	t.Parallel()
	const silence = 400 * time.Millisecond
	s := newProtectedSite(t, lab.Spec{Settings: "[detect]\nsilence = \"400ms\"\n"})
	paced := s.newPacer(s.a.Ports[0], s.b.Ports[0])
	s.wantExit(s.a, 0, "drained", "drain", "a/eth1")
	s.await("a datagram", func() bool { return paced.send(1) == 0 })
	s.killDaemons()
	began := time.Now()
	s.must(s.a.Ports[0].Blackhole(lab.BothWays))
	s.await("a datagram by the held port", func() bool { return paced.send(1) == 0 })
	if took := time.Since(began); took < silence {
		t.Errorf("the held port was used after %v", took)
	}
}

// A filter or a policer may single out nicd's port. The far end says that the traffic itself arrives.
func TestAPathThatDropsOnlyProbesIsNotRepaired(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, routed4)
	paced := s.newPacer(s.a.Ports[0], s.b.Ports[0])
	s.killDaemons()
	rule := exec.CommandContext(s.ctx, "nft", `table inet t { chain f { type filter hook forward priority 0;
		ip daddr 10.0.0.0/16 udp dport 7471 drop; }; }`)
	s.must(s.Fabric.Start(rule))
	s.must(rule.Wait())
	lost := paced.send(100)
	s.must(s.a.StartDaemon())
	// The far end's first answer may be about the last probe that it saw before the filter.
	if repairs := s.status(s.a).Repairs; lost > 0 || repairs > 1 {
		t.Errorf("lost %d datagrams, with %d repairs", lost, repairs)
	}
}

func TestBothEndsOfASlowExchangeComeHome(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, rails4)
	from, to := s.a.Ports[0], s.b.Ports[0]
	stream, err := s.StartUDP(from, to, lab.UDPOptions{Interval: 5 * trafficInterval})
	s.must(err)
	s.killDaemons()
	for _, directions := range []lab.Direction{lab.BothWays, lab.Neither} {
		s.must(from.Blackhole(directions))
		_, err = stream.Report(s.ctx)
		s.must(err)
	}
	s.await("both backups idle", func() bool {
		backups := func() uint64 { return s.sentBytes(s.a.Ports[1]) + s.sentBytes(s.b.Ports[1]) }
		before := backups()
		_, err = stream.Report(s.ctx)
		return err == nil && backups() == before
	})
}
