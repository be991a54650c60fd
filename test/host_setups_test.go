package test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

// A view is how the hosts see a flow's new datagrams and connections.
type view struct {
	datagram   hosts.Outcome
	connection hosts.Arrival
}

func (v view) String() string { return fmt.Sprintf("UDP %v; TCP %v", v.datagram, v.connection) }

func (s *site) view(when string, service *hosts.Service) view {
	s.t.Helper()
	datagram := s.probe(when, service, smallDatagram)
	connection := s.connect(when, service)
	defer connection.Close()
	return view{datagram, connection.Arrival}
}

// baseline returns a view of each flow in a healthy control, and checks that the set-up does what it says.
func (s *site) baseline() []view {
	s.t.Helper()
	views := make([]view, len(s.services))
	for i, service := range s.services {
		if service.Dropped {
			s.wantDropped("healthy", service)
			continue
		}
		views[i] = s.view("healthy", service)
		for _, got := range []hosts.Arrival{views[i].datagram.Request, views[i].connection} {
			if got.Source != service.Source || got.Device != service.Device {
				s.t.Fatalf("without nicd, flow %q arrives %v, want from %s by %s",
					service.Name, got, service.Source, service.Device)
			}
		}
	}
	return views
}

// wantViews checks that new datagrams and connections fare as they do in a healthy control.
func (s *site) wantViews(when string, want []view) {
	s.t.Helper()
	for i, service := range s.services {
		if service.Dropped {
			s.wantDropped(when, service)
		} else if got := s.view(when, service); got != want[i] {
			s.t.Fatalf("%s, flow %q:\n got %v\nwant %v", when, service.Name, got, want[i])
		}
	}
}

// wantNoOtherArrival checks all that the servers have ever received.
func (s *site) wantNoOtherArrival(want []view) {
	s.t.Helper()
	for i, service := range s.services {
		for _, got := range service.Arrivals() {
			if got != want[i].datagram.Request && got != want[i].connection {
				s.t.Fatalf("flow %q once arrived %v, want %v", service.Name, got, want[i].datagram.Request)
			}
		}
	}
}

// A lastingConnection is kept open through a test's faults.
type lastingConnection struct {
	*hosts.Connection
	service *hosts.Service
}

func (s *site) connectAll() (connections []lastingConnection) {
	s.t.Helper()
	for _, service := range s.services {
		if !service.Dropped {
			connections = append(connections, lastingConnection{s.connect("healthy", service), service})
		}
	}
	return connections
}

func (s *site) wantAlive(when string, connections []lastingConnection) {
	s.t.Helper()
	for _, c := range connections {
		s.check(when+", on an old connection", c.service, c.Exchange(s.ctx, 16<<10))
	}
}

// survivesShortFaults keeps connections busy through a silent fault, and idle through a cut.
func (s *site) survivesShortFaults(connections []lastingConnection) {
	s.t.Helper()
	silentFault.begin(s)
	for _, c := range connections {
		s.check("during a short silent fault", c.service, c.Send())
	}
	time.Sleep(50 * time.Millisecond)
	silentFault.end(s)
	s.wantAlive("after a short silent fault", connections)

	cableCut.begin(s)
	time.Sleep(200 * time.Millisecond)
	cableCut.end(s)
	s.wantAlive("after a short cut", connections)
}

// runControl shows what the hosts do by themselves: they survive short faults, and deliver nothing during a long one.
func runControl(t *testing.T, spec lab.Spec, setups ...hosts.Setup) []view {
	t.Helper()
	control := newControl(t, spec, setups...)
	defer control.Close()
	views := control.baseline()
	control.survivesShortFaults(control.connectAll())
	silentFault.begin(control)
	control.wantDropped("during a silent fault", control.services[0])
	return views
}

// failsOver checks that in every kind of outage, hosts with nicd behave as healthy hosts do without it.
func (s *site) failsOver(want []view) {
	s.t.Helper()
	s.wantViews("healthy", want)
	connections := s.connectAll()
	for _, service := range s.services {
		s.must(service.StartDatagrams(5 * trafficInterval))
	}
	s.survivesShortFaults(connections)
	for _, o := range []outage{drainedHome, silentFault, cableCut} {
		s.awaitProtectedHome()
		s.detour(o)
		when := "during " + o.name
		s.wantAlive(when, connections)
		s.wantViews(when, want)
		s.flushNeighbours()
		s.wantViews(when+", with the neighbours flushed", want)
		s.exchangeByBackup(o, connections[0])
		o.end(s)
	}
	s.awaitProtectedHome()
	s.wantAlive("back at home", connections)
	s.wantViews("back at home", want)
	s.wantNoOtherArrival(want)
}

func testSetup(t *testing.T, setup hosts.Setup, specs ...lab.Spec) {
	t.Helper()
	onFabrics(t, specs, func(t *testing.T, spec lab.Spec) {
		want := runControl(t, spec, setup)
		newProtectedSite(t, spec, setup).failsOver(want)
	})
}

func TestTrafficStaysInATunnelThatARouteChooses(t *testing.T) {
	testSetup(t, hosts.TunnelByRoute, rails4, routed6)
}

func TestTrafficStaysInATunnelThatARuleChooses(t *testing.T) {
	testSetup(t, hosts.TunnelByRule, rails6, routed4)
}

func TestSocketsBoundToADeviceFailOver(t *testing.T) {
	testSetup(t, hosts.BoundToDevice, rails4, flat4, routed6)
}

func TestMasqueradedConnectionsKeepTheirSource(t *testing.T) {
	testSetup(t, hosts.Masquerade, rails4, routed6)
}

func TestAFirewallSeesDetoursOnTheHomeDevice(t *testing.T) {
	testSetup(t, hosts.Firewall, rails4, flat6, routed4)
}

func TestWhatAHomesTCFilterDropsStaysDropped(t *testing.T) {
	testSetup(t, hosts.EgressFilter, rails6)
}

func TestWhatAFinalTCFilterDropsStaysDropped(t *testing.T) {
	testSetup(t, hosts.FinalEgressFilter, rails4, flat4, routed6)
}

// A full queue refuses the copy of a packet that is sent to the home's filters, just as a filter that drops does.
func TestAFilteredHomeWithAStuckQueueStillFailsOver(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, rails4, hosts.FinalEgressFilter)
	from, to := s.a.Ports[0], s.b.Ports[0]
	paced := s.newPacer(from, to)
	s.detour(silentFault)
	s.await("a datagram", func() bool { return paced.send(1) == 0 })
	s.shell(s.a, "tc qdisc add dev eth0 root pfifo limit 0")
	s.must(lab.Pause(s.ctx, 2*dropWindow))
	if lost := paced.send(20); lost > 0 {
		t.Errorf("lost %d datagrams", lost)
	}
	s.wantDropped("with a stuck queue", s.services[1])
}

// A detour would take a flow out of the tunnel that a filter redirects it to.
func TestAFilterThatADetourWouldSkipBansIt(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	from, to := c.a.Ports[0], c.b.Ports[0]
	const filter = `tc qdisc replace dev %[1]s clsact
		tc filter add dev %[1]s egress priority %d protocol ip u32 match %s`
	const redirect = "ip dport 9 0xffff action mirred egress redirect dev tunnel0"
	c.shell(c.a, "ip link add tunnel0 up type veth peer name tunnel1; ip link set tunnel1 up")
	awaitBan := func(words string) {
		t.Helper()
		c.await("a ban for "+words, func() bool {
			link := c.link(from, to)
			return !link.Protected && strings.Contains(link.Reason, "eth0 has a tc egress filter that "+words)
		})
	}
	awaitProtection := func() {
		t.Helper()
		c.awaitOutput(c.a, 0, "2 of 2 links protected", "status")
		c.must(c.b.AwaitProtected(c.ctx))
	}

	c.shell(c.a, filter, "eth0", 10, "ether dst 02:00:00:00:00:09 classid 1:1")
	awaitBan("goes by the destination MAC address, and eth1 has none")
	c.awaitOutput(c.b, 0, "may take no detour: see the status of a", "status")
	c.shell(c.a, "tc filter delete dev eth0 egress priority 10")
	c.shell(c.a, filter, "eth0", 11, "ip dport 9 0xffff action mirred egress mirror dev tunnel0")
	awaitProtection()
	c.shell(c.a, "tc filter delete dev eth0 egress priority 11")

	c.shell(c.a, filter, "eth0", 12, redirect)
	awaitBan("has the action mirred, and eth1 has none")
	wantRedirected := func() {
		t.Helper()
		const count = 20
		before := c.redirected(c.a)
		c.shell(c.a, "bash -c 'for i in {1..%d}; do echo secret >/dev/udp/%s/9; done'", count, to.Address)
		if got := c.redirected(c.a) - before; got < count {
			t.Fatalf("%d of %d datagrams went into the tunnel", got, count)
		}
	}
	c.shell(c.a, "ip neighbour change %s dev eth0 nud permanent", to.Address) // or no packet would reach tc
	c.must(from.Cut())
	c.awaitCode(from, to, api.CodeNoPath)
	wantRedirected()

	c.shell(c.a, filter, "eth1", 12, redirect)
	c.awaitVia(from, to, "eth1")
	c.startTraffic(from, to)
	wantRedirected()
}

// redirected counts the packets that a node's tc filters have redirected.
func (c *cluster) redirected(node *lab.Node) int {
	c.t.Helper()
	count, err := strconv.Atoi(strings.TrimSpace(c.shell(node, `
		for port in eth0 eth1; do tc -s filter show dev $port egress; done |
		awk '$1 == "Sent" { sum += $4 } END { print sum }'`)))
	c.must(err)
	return count
}

func TestASourceRuleAddedLaterDoesNotDefeatFailover(t *testing.T) {
	testSetup(t, hosts.LateSourceRule, rails4, routed6)
}

func TestContainersBehindNATFailOver(t *testing.T) {
	testSetup(t, hosts.Containers, rails4, rails6, routed4)
}

func TestPodsRoutedByThePeerFailOver(t *testing.T) {
	testSetup(t, hosts.Pods, rails4, flat6, routed4, routed6)
}

func TestSecondAddressesFailOver(t *testing.T) {
	testSetup(t, hosts.SecondAddresses, rails6, flat4, routed4)
}

func TestAnOverlayFailsOver(t *testing.T) {
	testSetup(t, hosts.Overlay, rails4, routed6)
}

func TestAPortAndItsMacvlanBothFailOver(t *testing.T) {
	testSetup(t, hosts.ListedMacvlan, rails4, rails6)
}

func TestSubnetRoutesAtDifferentMetricsFailOver(t *testing.T) {
	testSetup(t, hosts.Metrics, flat6)
}

func (s *site) sysctls() (all string) {
	s.t.Helper()
	for _, node := range s.Nodes {
		all += s.shell(node, `sysctl -a -r '^net\.ipv[46]\.' 2>/dev/null | sed 's/^/%s: /'`, node.Name)
	}
	return all
}

func TestStrictReversePathFiltersStayAndPassDetours(t *testing.T) {
	onFabrics(t, []lab.Spec{rails4, rails6, flat4, routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		setups := []hosts.Setup{hosts.ReversePathFilter}
		if spec.Topology == lab.Flat { // without them, the filter drops all that comes by eth1
			setups = append(setups, hosts.SourceRules)
		}
		want := runControl(t, spec, setups...)
		s := newControl(t, spec, setups...)
		before := s.sysctls()
		s.must(s.Protect(s.ctx))
		s.awaitProtectedHome()
		s.failsOver(want)
		s.detour(silentFault)
		if diff := cmp.Diff(before, s.sysctls()); diff != "" {
			t.Errorf("sysctls changed:\n%s", diff)
		}
	})
}

func TestAddressesFirstUsedDuringAFaultAreResolved(t *testing.T) {
	onFabrics(t, []lab.Spec{rails4, rails6, flat4, flat6}, func(t *testing.T, spec lab.Spec) {
		want := newControl(t, spec, hosts.SecondAddresses).baseline()
		s := newProtectedSite(t, spec)
		o := cableCut
		if spec.IPv6 == (spec.Topology == lab.Flat) {
			o = silentFault
		}
		s.detour(o)
		s.must(s.hosts.Apply(hosts.SecondAddresses))
		s.serve()
		s.wantViews("during "+o.name, want)
	})
}
