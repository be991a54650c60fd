package test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

// routeLookups returns what "ip route get" says of every port of the peer, to sockets that are unbound,
// or bound to any port's address or device. RDMA resolves addresses by the same look-up.
func (s *site) routeLookups() (answers string) {
	s.t.Helper()
	for _, pair := range [][2]*lab.Node{{s.a, s.b}, {s.b, s.a}} {
		bindings := []string{"", "mark 7"}
		for _, port := range pair[0].Ports {
			from := "from " + port.Address.String()
			bindings = append(bindings, from, "oif "+port.Device, from+" oif "+port.Device)
		}
		var script strings.Builder
		for _, to := range pair[1].Ports {
			for _, binding := range bindings {
				fmt.Fprintf(&script, "route get %s %s\n", to.Address, binding)
			}
		}
		// That there is no route is an answer too.
		answers += s.shell(pair[0], "echo '%s' | ip -force -oneline -batch - 2>&1 || true", &script)
	}
	return answers
}

func (s *site) wantSameLookups(when, want, got string) {
	s.t.Helper()
	if diff := cmp.Diff(strings.Split(want, "\n"), strings.Split(got, "\n")); diff != "" {
		s.t.Fatalf("%s, routes differ from those without nicd:\n%s", when, diff)
	}
}

// wantHomeNeighbour checks that a resolves b's home, or its own gateway, to the MAC address that it has without nicd.
func (s *site) wantHomeNeighbour(when string) {
	s.t.Helper()
	s.flushNeighbours()
	s.probe(when, s.services[0], smallDatagram)
	neighbour := s.b.Ports[0].Address
	mac := s.macOf(s.b.Namespace, "eth0")
	if s.Topology == lab.Routed {
		neighbour = s.a.Ports[0].Address.Prev()
		mac = s.macOf(s.Fabric, s.a.Ports[0].SwitchPort())
	}
	if got := s.shell(s.a, "ip neighbour show %s dev eth0", neighbour); !strings.Contains(got, mac.String()) {
		s.t.Fatalf("%s, %s, the neighbour is %q, want %s", s.name(), when, got, mac)
	}
}

func TestRoutesAndNeighboursResolveAsWithoutNicd(t *testing.T) {
	onFabrics(t, []lab.Spec{rails4, rails6, flat4, flat6, routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		spec.Settings = "[failback]\nhold_down = \"10m\"\n"
		s := newControl(t, spec, hosts.Plain)
		want := s.routeLookups()
		if !strings.Contains(want, "dev eth0") {
			t.Fatalf("no look-up gives eth0:\n%s", want)
		}
		s.wantHomeNeighbour("healthy")
		check := func(when string) {
			t.Helper()
			s.wantSameLookups(when, want, s.routeLookups())
			s.wantHomeNeighbour(when)
		}
		s.must(s.Protect(s.ctx))
		s.awaitProtectedHome()
		check("healthy")
		s.detour(drainedHome)
		check("during a drain")
		drainedHome.end(s)
		s.awaitProtectedHome()
		s.detour(silentFault)
		check("during a silent fault")
		silentFault.end(s)
		s.awaitCode(s.a.Ports[0], s.b.Ports[0], api.CodeHoldDown)
		check("during the hold-down")
	})
}

// A homeLoss takes a port's routes away with it.
type homeLoss func(s *site, port *lab.Port)

func setDown(s *site, port *lab.Port)      { s.must(port.SetDown()) }
func removeDevice(s *site, port *lab.Port) { s.must(port.Remove()) }
func stripAddress(s *site, port *lab.Port) {
	s.shell(port.Node, "ip address flush dev %s scope global", port.Device)
}

// wantSources checks that every flow still gets through from its usual source. The device may be gone.
// If a route of the host's still applies, the host picks the source for its own unbound sockets, as without nicd.
func (s *site) wantSources(when string, hostHasRoute bool) {
	s.t.Helper()
	for _, service := range s.services {
		got := s.view(when, service)
		if hostHasRoute && service.Client.In == s.a.Namespace && !service.Client.Address.IsValid() {
			continue
		}
		if got.datagram.Request.Source != service.Source || got.connection.Source != service.Source {
			s.t.Fatalf("%s, flow %q: got %v, want the source %s", when, service.Name, got, service.Source)
		}
	}
}

// awaitHomeAddress waits until a has its home's address. If the device has lost that, the daemon moves the link first,
// and only then puts the address on lo.
func (s *site) awaitHomeAddress() {
	s.t.Helper()
	s.await("the home's address", func() bool {
		return s.shell(s.a, "ip -oneline address show to %s", s.a.Ports[0].Address) != ""
	})
}

func TestAHomeThatIsGoneStillFailsOver(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		lose  homeLoss
		specs []lab.Spec
	}{
		"set down": {setDown, []lab.Spec{rails4, flat6, routed6}},
		"removed":  {removeDevice, []lab.Spec{rails6, routed4}},
		"stripped": {stripAddress, []lab.Spec{rails4, flat4, routed6}},
	} {
		t.Run(name, func(t *testing.T) {
			onFabrics(t, test.specs, func(t *testing.T, spec lab.Spec) {
				setups := []hosts.Setup{hosts.Plain, hosts.Pods, hosts.OfficeNetwork}
				control := newControl(t, spec, setups...)
				control.baseline()
				test.lose(control, control.a.Ports[0])
				control.wantDropped("with a's home gone", control.services[1])

				s := newProtectedSite(t, spec, setups...)
				connections := s.connectAll()
				for _, node := range s.Nodes {
					test.lose(s, node.Ports[0])
					when := fmt.Sprintf("after %s was %s", node.Ports[0], name)
					s.awaitDetour()
					s.wantAlive(when, connections)
					s.await("the routes written", func() bool { return !s.status(node).RoutesPending })
					s.flushNeighbours()
					// A flat fabric has the subnet on eth1 too, and IPv6 keeps a route whose device has no address.
					s.wantSources(when, spec.Topology == lab.Flat || spec.IPv6 && name == "stripped")
				}
			})
		})
	}
}

// A hostRoute is a route of a's own that covers b's home.
type hostRoute struct {
	// broad makes it a /8, which applies only once the home's own routes are gone.
	broad  bool
	tunnel bool
}

func (s *site) words(route hostRoute) string {
	to := s.b.Ports[0].Address
	prefix := netip.PrefixFrom(to, to.BitLen())
	if route.broad {
		prefix = netip.PrefixFrom(to, 8).Masked()
	}
	if route.tunnel {
		return fmt.Sprintf("%s via %s dev vpn src %s", prefix, hosts.VPNAddress(1, s.IPv6), hosts.VPNAddress(0, s.IPv6))
	}
	return "blackhole " + prefix.String()
}

// wantRouteWins checks that a's traffic to b's home obeys a route, from the first packet.
func (s *site) wantRouteWins(route hostRoute) {
	s.t.Helper()
	when := "with the route " + s.words(route)
	service := s.services[0]
	if !route.tunnel {
		s.wantDropped(when, service)
		return
	}
	got := s.view(when, service)
	source := hosts.VPNAddress(0, s.IPv6)
	for _, arrival := range []hosts.Arrival{got.datagram.Request, got.connection} {
		if arrival.Device != "vpn" || arrival.Source != source {
			s.t.Fatalf("%s, %s: got %v, want it from %s by the tunnel", s.name(), when, got, source)
		}
	}
}

func TestTheHostsRoutesWinOverALostHomesDetour(t *testing.T) {
	t.Parallel()
	routes := []hostRoute{{}, {tunnel: true}, {broad: true}, {broad: true, tunnel: true}}
	for name, test := range map[string]struct {
		spec lab.Spec
		lose homeLoss
		// first is there before the daemons start.
		first   hostRoute
		restore func(*lab.Port) error
	}{
		"set down, under a broad blackhole":  {rails4, setDown, routes[2], nil},
		"stripped, under a broad tunnel":     {rails6, stripAddress, routes[3], nil},
		"removed, under a host's tunnel":     {routed4, removeDevice, routes[1], (*lab.Port).Install},
		"set down, under a host's blackhole": {routed6, setDown, routes[0], (*lab.Port).SetUp},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			control := newControl(t, test.spec, hosts.Plain, hosts.OfficeNetwork)
			test.lose(control, control.a.Ports[0])
			for _, route := range routes {
				control.shell(control.a, "ip route add %s", control.words(route))
				control.wantRouteWins(route)
				control.shell(control.a, "ip route delete %s", control.words(route))
			}

			s := newControl(t, test.spec, hosts.Plain, hosts.OfficeNetwork)
			s.shell(s.a, "ip route add %s", s.words(test.first))
			s.must(s.a.StartDaemon(), s.b.StartDaemon())
			s.awaitVia(s.a.Ports[1], s.b.Ports[1], "eth1")
			test.lose(s, s.a.Ports[0])
			s.awaitDetour()
			s.wantRouteWins(test.first)
			s.shell(s.a, "ip route delete %s", s.words(test.first))
			if !test.first.broad { // the home has never carried this traffic, so there is nothing to fail over yet
				s.must(test.restore(s.a.Ports[0]))
				s.awaitProtectedHome()
				test.lose(s, s.a.Ports[0])
				s.awaitDetour()
			}
			s.awaitHomeAddress()
			for _, route := range routes {
				s.wantSources("before the route "+s.words(route), false)
				s.shell(s.a, "ip route add %s", s.words(route))
				s.wantRouteWins(route)
				s.shell(s.a, "ip route delete %s", s.words(route))
			}
			s.wantSources("with the routes deleted", false)
		})
	}
}

// On a flat fabric the host routes the link between a's eth1 and b's eth0 by a's eth0. A cut of eth1 removes no route.
func TestACutKeepsTheDeviceOfALinkThatTheHostRoutesByAnotherPort(t *testing.T) {
	onFabrics(t, []lab.Spec{flat4, flat6}, func(t *testing.T, spec lab.Spec) {
		s := newEmptySite(t, spec)
		from, to := s.b.Ports[0], s.a.Ports[1]
		s.hosts.Flows = []hosts.Flow{{
			Name:   "to a server bound to eth1",
			Client: hosts.Endpoint{In: s.b.Namespace, Address: from.Address},
			Server: hosts.Endpoint{In: s.a.Namespace, Device: to.Device},
			To:     netip.AddrPortFrom(to.Address, 5000),
			Source: from.Address,
			Device: to.Device,
		}}
		s.serve()
		want := s.baseline()
		connections := s.connectAll()
		s.must(s.Protect(s.ctx))
		s.await("the link protected", func() bool { return s.link(from, to).Protected && s.link(to, from).Protected })
		s.must(to.Cut())
		s.await("the link on a backup", func() bool { return s.link(from, to).OnBackup && s.link(to, from).OnBackup })
		s.must(lab.Pause(s.ctx, dropWindow)) // for the daemon to look at the host's routes again
		s.wantAlive("during a cut", connections)
		s.wantViews("during a cut", want)
	})
}

// The kernel refuses a gateway that is one of the host's own addresses.
func TestRoutesThatCannotBeWrittenAreReported(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	c.expectsKernelErrors = true
	c.shell(c.a, "ip address add 169.254.255.128/32 dev eth1; ip route flush table 7499")
	c.awaitOutput(c.a, 1, "FALLBACK ROUTES FAILING", "health", "--strict")
	c.wantExit(c.a, 3, "cannot write the fallback routes", "wait", "--timeout", "2s")
	if status := c.status(c.a); status.Protected {
		t.Errorf("the node counts as protected: %s", status.Summary())
	}
	c.shell(c.a, "ip address delete 169.254.255.128/32 dev eth1")
	c.awaitOutput(c.a, 0, "healthy", "health", "--strict")
	c.wantExit(c.a, 0, "", "wait")
}
