package test

import (
	"context"
	"fmt"
	"net"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

// dropWindow is how long a probe that should be dropped is tried. A busy machine can only make such a check lenient.
const dropWindow = 100 * time.Millisecond

// smallDatagram is the size of a probe that tests nothing about size.
const smallDatagram = 64

var (
	rails4  = lab.Spec{}
	rails6  = lab.Spec{IPv6: true}
	flat4   = lab.Spec{Topology: lab.Flat}
	flat6   = lab.Spec{Topology: lab.Flat, IPv6: true}
	routed4 = lab.Spec{Topology: lab.Routed}
	routed6 = lab.Spec{Topology: lab.Routed, IPv6: true}
)

func fabricName(spec lab.Spec) string {
	topology := map[lab.Topology]string{lab.Switched: "rails", lab.Flat: "flat", lab.Routed: "routed"}[spec.Topology]
	if spec.IPv6 {
		return topology + "-IPv6"
	}
	return topology + "-IPv4"
}

// onFabrics runs a test on each of some fabrics, in parallel.
func onFabrics(t *testing.T, specs []lab.Spec, test func(t *testing.T, spec lab.Spec)) {
	t.Helper()
	t.Parallel()
	for _, spec := range specs {
		t.Run(fabricName(spec), func(t *testing.T) {
			t.Parallel()
			test(t, spec)
		})
	}
}

// A site is a cluster whose hosts are set up, with a server for each of their flows.
type site struct {
	*cluster
	hosts    *hosts.Site
	services []*hosts.Service
}

func newEmptySite(t *testing.T, spec lab.Spec) *site {
	t.Helper()
	if spec.Settings == "" {
		spec.Settings = quickFailback
	}
	c := newCluster(t, spec)
	return &site{cluster: c, hosts: hosts.New(c.ctx, c.Lab)}
}

// newControl makes a site in which no daemon runs.
func newControl(t *testing.T, spec lab.Spec, setups ...hosts.Setup) *site {
	t.Helper()
	s := newEmptySite(t, spec)
	s.must(s.hosts.Apply(setups...))
	s.serve()
	return s
}

func newProtectedSite(t *testing.T, spec lab.Spec, setups ...hosts.Setup) *site {
	t.Helper()
	s := newEmptySite(t, spec)
	s.must(s.hosts.Protect(setups...))
	s.awaitProtectedHome()
	s.serve()
	return s
}

// serve starts the servers that are not running yet.
func (s *site) serve() {
	s.t.Helper()
	for _, flow := range s.hosts.Flows[len(s.services):] {
		service, err := hosts.Serve(s.Lab, flow)
		s.must(err)
		s.services = append(s.services, service)
	}
}

// awaitProtectedHome waits until every link is protected at home. It first waits for the link between the eth0 ports,
// which on a flat fabric may be found after the others.
func (s *site) awaitProtectedHome() {
	s.t.Helper()
	s.awaitBothEnds("protected at home", func(link api.Link) bool { return link.Protected && !link.OnBackup })
	if s.AwaitHome(s.ctx) != nil {
		s.t.Fatal("never saw every link protected at home")
	}
}

func (s *site) awaitDetour() {
	s.t.Helper()
	s.awaitBothEnds("on a backup", func(link api.Link) bool { return link.OnBackup && link.State == api.StateUp })
}

func (s *site) awaitBothEnds(what string, holds func(api.Link) bool) {
	s.t.Helper()
	s.await("both ends of the link "+what, func() bool {
		return holds(s.link(s.a.Ports[0], s.b.Ports[0])) && holds(s.link(s.b.Ports[0], s.a.Ports[0]))
	})
}

// name says which of a test's two labs a failure is in.
func (s *site) name() string {
	if s.a.Process() == nil {
		return "without nicd"
	}
	return "with nicd"
}

func (s *site) check(when string, service *hosts.Service, err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("%s, %s, flow %q: %v", s.name(), when, service.Name, err)
	}
}

// probe waits for the echo of a datagram.
func (s *site) probe(when string, service *hosts.Service, size int) hosts.Outcome {
	s.t.Helper()
	outcome, err := service.Probe(s.ctx, size)
	if err != nil {
		err = fmt.Errorf("a datagram of %d bytes has no echo, and the server saw %v: %w", size, outcome.Request, err)
	}
	s.check(when, service, err)
	return outcome
}

func (s *site) connect(when string, service *hosts.Service) *hosts.Connection {
	s.t.Helper()
	connection, err := service.Connect(s.ctx)
	s.check(when, service, err)
	return connection
}

// wantDropped checks that neither a datagram nor a connection reaches a server.
func (s *site) wantDropped(when string, service *hosts.Service) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.ctx, dropWindow)
	defer cancel()
	connected := make(chan bool)
	go func() {
		_, err := service.Connect(ctx)
		connected <- err == nil
	}()
	outcome, _ := service.Probe(ctx, smallDatagram)
	if <-connected || outcome.Request != (hosts.Arrival{}) {
		s.t.Fatalf("%s, %s, flow %q is not dropped: the server saw %v", s.name(), when, service.Name, outcome.Request)
	}
}

func (s *site) flushNeighbours() {
	s.t.Helper()
	for _, node := range s.Nodes {
		s.shell(node, "ip -4 neighbour flush all; ip -6 neighbour flush all")
	}
}

// An outage takes the link between the eth0 ports off its home.
type outage struct {
	name       string
	begin, end func(*site)
	// node is the one whose eth0 is out of use. On a flat fabric, only that end moves.
	node int
}

var (
	cableCut = outage{
		name:  "a cut",
		begin: func(s *site) { s.must(s.a.Ports[0].Cut()) },
		end:   func(s *site) { s.must(s.a.Ports[0].Plug()) },
	}
	silentFault = outage{
		name:  "a silent fault",
		begin: func(s *site) { s.must(s.b.Ports[0].Blackhole(lab.BothWays)) },
		end:   func(s *site) { s.must(s.b.Ports[0].Blackhole(lab.Neither)) },
		node:  1,
	}
	drainedHome = outage{
		name:  "a drain",
		begin: func(s *site) { s.switchCable("drain") },
		end:   func(s *site) { s.switchCable("undrain") },
	}
)

// switchCable drains or undrains a's eth0, and any port that a set-up has stacked on it.
func (s *site) switchCable(command string) {
	s.t.Helper()
	args := []string{command, "a/eth0"}
	for _, stacked := range s.a.Ports[s.Rails:] {
		args = append(args, stacked.String())
	}
	s.wantExit(s.a, 0, command+"ed", args...)
}

// detour begins an outage, and waits until the link has moved.
func (s *site) detour(o outage) {
	s.t.Helper()
	o.begin(s)
	s.awaitDetour()
}

func (s *site) sentBytes(port *lab.Port) uint64 {
	s.t.Helper()
	attributes, err := port.Attributes()
	s.must(err)
	return attributes.Statistics.TxBytes
}

func (s *site) receivedBytes(port *lab.Port) uint64 {
	s.t.Helper()
	attributes, err := port.Attributes()
	s.must(err)
	return attributes.Statistics.RxBytes
}

// exchangeByBackup checks that a connection's data leaves by eth1, since in a drain the home would work too.
func (s *site) exchangeByBackup(o outage, c lastingConnection) {
	s.t.Helper()
	const size = 256 << 10
	backup := s.Nodes[o.node].Ports[1]
	before := s.sentBytes(backup)
	s.check("during "+o.name, c.service, c.Exchange(s.ctx, size))
	if sent := s.sentBytes(backup) - before; sent < size {
		s.t.Fatalf("during %s, flow %q: %s carried %d bytes of %d", o.name, c.service.Name, backup, sent, size)
	}
}

func (s *site) macOf(in *lab.Namespace, device string) net.HardwareAddr {
	s.t.Helper()
	var found *net.Interface
	s.must(in.Do(func() (err error) {
		found, err = net.InterfaceByName(device)
		return err
	}))
	return found.HardwareAddr
}
