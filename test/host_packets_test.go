package test

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

const (
	defaultTTL = 64
	labMTU     = 1500
	// Labels have the TTLs up to lastReservedTTL. nicd may lower any of those, but not below defaultTTL.
	lastReservedTTL = 247
)

func mayBeLowered(ttl int) bool { return ttl > defaultTTL && ttl <= lastReservedTTL }

// wantEveryTTLKept checks, for every TTL, that a datagram's TTL falls by one at each router and nothing else changes.
func (s *site) wantEveryTTLKept(when string, service *hosts.Service, usual hosts.Arrival) {
	s.t.Helper()
	defer func() { service.Client.TTL = 0 }()
	routers := defaultTTL - usual.TTL
	beforePort := 0
	if service.Client.In != s.a.Namespace { // a pod's packets are forwarded by its node first
		beforePort = 1
	}
	for ttl := 255; ttl > 0; ttl-- {
		service.Client.TTL = ttl
		when := fmt.Sprintf("%s, with TTL %d", when, ttl)
		if ttl <= routers {
			s.wantDropped(when, service)
			continue
		}
		want := usual
		want.TTL = ttl - routers
		got := s.probe(when, service, smallDatagram).Request
		if atPort := ttl - beforePort; mayBeLowered(atPort) {
			lowest := want.TTL - (atPort - defaultTTL)
			want.TTL = min(max(got.TTL, lowest), want.TTL)
		}
		if got != want {
			s.t.Fatalf("%s, %s, flow %q arrives %v, want %v", s.name(), when, service.Name, got, want)
		}
	}
}

func TestEveryTTLArrivesAndOnlyReservedOnesChange(t *testing.T) {
	onFabrics(t, []lab.Spec{rails4, flat6, routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		setups := []hosts.Setup{hosts.Plain, hosts.Pods, hosts.WireLike}
		control := newControl(t, spec, setups...)
		want := control.baseline()
		check := func(s *site, when string) {
			for _, i := range []int{0, 2} { // between the homes, and between the pods
				s.wantEveryTTLKept(when, s.services[i], want[i].datagram.Request)
			}
		}
		check(control, "healthy")
		s := newProtectedSite(t, spec, setups...)
		check(s, "healthy")
		s.detour(silentFault)
		check(s, "during a silent fault")
	})
}

// counters returns those of the nodes' network counters that match a pattern and are not zero.
func (s *site) counters(pattern string) (found string) {
	s.t.Helper()
	for _, node := range s.Nodes {
		found += s.shell(node, "nstat -as | awk '/%s/ { print %q, $1, $2 }'", pattern, node.Name)
	}
	return found
}

func (s *site) badPackets() string {
	s.t.Helper()
	return s.counters("CsumErrors|InHdrErrors")
}

func (s *site) wantBadPackets(want string) {
	s.t.Helper()
	if got := s.badPackets(); got != want {
		s.t.Errorf("%s, the stacks dropped bad packets:\n%sbefore:\n%s", s.name(), got, want)
	}
}

// unusualSockets change a packet's headers, or where its checksum is.
func unusualSockets(ipv6 bool) map[string]func(fd int) error {
	if ipv6 {
		const padding = "\x00\x00\x01\x04\x00\x00\x00\x00"
		return map[string]func(int) error{
			"no option": nil,
			"destination options": func(fd int) error {
				return unix.SetsockoptString(fd, unix.IPPROTO_IPV6, unix.IPV6_DSTOPTS, padding)
			},
			"hop-by-hop options": func(fd int) error {
				return unix.SetsockoptString(fd, unix.IPPROTO_IPV6, unix.IPV6_HOPOPTS, padding)
			},
		}
	}
	return map[string]func(int) error{
		"no option": nil,
		"IP options": func(fd int) error {
			return unix.SetsockoptString(fd, unix.IPPROTO_IP, unix.IP_OPTIONS, "\x01\x01\x01\x01")
		},
		"no UDP checksum": func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NO_CHECK, 1) },
	}
}

// wantEveryShapeDelivered sends datagrams that are whole and in fragments, and TCP, from each unusual socket.
func (s *site) wantEveryShapeDelivered(when string, service *hosts.Service, want view) {
	s.t.Helper()
	defer func() { service.Client.Configure = nil }()
	for name, configure := range unusualSockets(s.IPv6) {
		service.Client.Configure = configure
		when := when + ", with " + name
		for _, size := range []int{9, 1001, 1600, 20001} {
			if got := s.probe(when, service, size); got != want.datagram {
				s.t.Fatalf("%s, %s, flow %q, %d bytes:\n got %v\nwant %v",
					s.name(), when, service.Name, size, got, want.datagram)
			}
		}
		s.check(when, service, s.connect(when, service).Exchange(s.ctx, 100001))
	}
}

// wantRefusal checks that ICMP's "port unreachable" comes back, and that the quoted packet still matches the socket.
func (s *site) wantRefusal(when string) {
	s.t.Helper()
	var conn net.Conn
	s.must(s.a.Do(func() (err error) {
		conn, err = net.Dial("udp", net.JoinHostPort(s.b.Ports[0].Address.String(), "9"))
		return err
	}))
	defer conn.Close()
	s.await(fmt.Sprintf("a refusal by ICMP, %s, %s", s.name(), when), func() bool {
		_, err := conn.Write([]byte("anyone there?"))
		return errors.Is(err, unix.ECONNREFUSED)
	})
}

func TestFragmentsOptionsAndChecksumsSurviveADetour(t *testing.T) {
	onFabrics(t, []lab.Spec{rails4, rails6, routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		setups := []hosts.Setup{hosts.Plain, hosts.Pods, hosts.WireLike}
		control := newControl(t, spec, setups...)
		want := control.baseline()
		check := func(s *site, when string) {
			for _, i := range []int{0, 2} { // between the homes, and between the pods
				s.wantEveryShapeDelivered(when, s.services[i], want[i])
			}
			s.wantRefusal(when)
			s.wantBadPackets("")
		}
		check(control, "healthy")
		s := newProtectedSite(t, spec, setups...)
		s.detour(silentFault)
		check(s, "during a silent fault")
		s.must(s.hosts.Apply(hosts.NoOffloads))
		check(s, "during a silent fault, with no offloads")
	})
}

func (s *site) pathMTU(conn syscall.Conn) (mtu int) {
	s.t.Helper()
	raw, err := conn.SyscallConn()
	s.must(err)
	s.must(raw.Control(func(fd uintptr) {
		if s.IPv6 {
			mtu, err = unix.GetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_MTU)
		} else {
			mtu, err = unix.GetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_MTU)
		}
	}), err)
	return mtu
}

// A fullSizeSender fills the MTU with datagrams that may not be fragmented.
type fullSizeSender struct {
	name string
	// discovery is the value of IP_MTU_DISCOVER, which means the same for IPv6.
	discovery int
	// segments is how many datagrams one write holds. Several need UDP_SEGMENT.
	segments int
}

var fullSizeSenders = []fullSizeSender{
	{"IP_PMTUDISC_DO", unix.IP_PMTUDISC_DO, 1},
	{"IP_PMTUDISC_PROBE", unix.IP_PMTUDISC_PROBE, 1},
	{"UDP_SEGMENT", unix.IP_PMTUDISC_DO, 4},
}

// sendFullSize sends full-size datagrams, and asks for the MTU after EMSGSIZE. It returns the MTU that got through.
func (s *site) sendFullSize(service *hosts.Service, sender fullSizeSender) int {
	s.t.Helper()
	conn, err := service.DialUDP(s.ctx)
	s.must(err)
	defer conn.Close()
	headers := 28
	if s.IPv6 {
		headers = 48
		s.must(lab.SetOption(conn, unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, sender.discovery))
	} else {
		s.must(lab.SetOption(conn, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, sender.discovery))
	}
	mtu := labMTU
	var lastSegments []uint64
	what := fmt.Sprintf("flow %q by %s arrive, or an error with an MTU that works", service.Name, sender.name)
	s.await(what, func() bool {
		arrivals := service.Arrivals()
		if slices.ContainsFunc(lastSegments, func(token uint64) bool { return arrivals[token].Source.IsValid() }) {
			return true
		}
		var data []byte
		for range sender.segments {
			data = append(data, service.NewRequest(mtu-headers)...)
		}
		lastSegments = append(lastSegments, binary.BigEndian.Uint64(data[len(data)-(mtu-headers):]))
		if sender.segments > 1 {
			s.must(lab.SetOption(conn, unix.IPPROTO_UDP, unix.UDP_SEGMENT, mtu-headers))
		}
		// Older kernels refuse segments that are too large with EINVAL.
		if _, err := conn.Write(data); errors.Is(err, unix.EMSGSIZE) || errors.Is(err, unix.EINVAL) {
			mtu = s.pathMTU(conn)
		}
		return false
	})
	return mtu
}

// forgetPathMTUs makes the next sender of a flow find the MTU by itself.
func (s *site) forgetPathMTUs(service *hosts.Service) {
	s.t.Helper()
	_, err := service.Client.In.Shell(s.ctx, "ip -4 route flush cache; ip -6 route flush cache")
	s.must(err)
}

func (s *site) wantFullSizeDelivered(service *hosts.Service) {
	s.t.Helper()
	for _, sender := range fullSizeSenders {
		if mtu := s.sendFullSize(service, sender); mtu != labMTU {
			s.t.Errorf("%s, flow %q by %s had to lower its MTU to %d", s.name(), service.Name, sender.name, mtu)
		}
	}
}

func (s *site) wantFullSizeDeliveredOrRefused(service *hosts.Service) {
	s.t.Helper()
	for _, sender := range fullSizeSenders {
		s.forgetPathMTUs(service)
		s.sendFullSize(service, sender)
	}
}

func TestFullSizeDatagramsCrossRoutersOnADrain(t *testing.T) {
	onFabrics(t, []lab.Spec{routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		setups := []hosts.Setup{hosts.Plain, hosts.Pods, hosts.WireLike}
		control := newControl(t, spec, setups...)
		for _, service := range control.services {
			control.wantFullSizeDelivered(service)
		}
		s := newProtectedSite(t, spec, setups...)
		s.detour(drainedHome)
		s.must(s.a.Ports[0].Blackhole(lab.BothWays)) // so that only the detour can deliver
		for _, service := range s.services {
			s.wantFullSizeDelivered(service)
		}
		s.services[0].Client.TTL = 20 // takes no label
		s.wantFullSizeDelivered(s.services[0])
	})
}

func TestADrainOntoASmallerMTUSaysSoAndTellsSenders(t *testing.T) {
	onFabrics(t, []lab.Spec{rails4, routed6}, func(t *testing.T, spec lab.Spec) {
		s := newControl(t, spec, hosts.Plain)
		for _, node := range s.Nodes {
			s.shell(node, "ip link set eth1 mtu 1400")
			s.inFabric("ip link set %s mtu 1400", node.Ports[1].SwitchPort())
		}
		service := s.services[0]
		s.wantFullSizeDelivered(service)
		connection := s.connect("healthy", service)

		s.must(s.Protect(s.ctx))
		drain := s.run(s.a, static, "drain", "a/eth0")
		if drain.status != 0 || !strings.Contains(drain.stdout+drain.stderr, "MTU") {
			t.Errorf("the drain does not speak of the MTU: %+v", drain)
		}
		s.awaitDetour()
		s.must(s.a.Ports[0].Blackhole(lab.BothWays)) // so that only the detour can deliver
		s.check("during a drain", service, connection.Exchange(s.ctx, 1<<20))
		s.wantFullSizeDeliveredOrRefused(service)
	})
}

// A bulkTransfer is a set-up whose first flow carries TCP at full speed across a detour.
type bulkTransfer struct {
	setups []hosts.Setup
	outage outage
	// largerThan is a size that some frame must exceed, which shows that segmentation was left to the device.
	largerThan int
}

// carriesLargeFrames exchanges data until a port has sent a frame that is larger than some size.
func (s *site) carriesLargeFrames(connection *hosts.Connection, port *lab.Port, largerThan int) {
	s.t.Helper()
	tap, err := s.OpenTap(s.Fabric, port.SwitchPort())
	s.must(err)
	attributes, err := port.Attributes()
	s.must(err)
	s.await(fmt.Sprintf("a frame of over %d bytes from %s, %s", largerThan, port, s.name()), func() bool {
		s.check("in bulk", s.services[0], connection.Exchange(s.ctx, 4<<20))
		return slices.ContainsFunc(tap.Frames(), func(frame lab.Frame) bool {
			return frame.Size > largerThan && slices.Equal(frame.Start[6:12], attributes.HardwareAddr)
		})
	})
}

func (b bulkTransfer) test(t *testing.T, spec lab.Spec) {
	setups := append(slices.Clone(b.setups), hosts.WireLike)
	control := newControl(t, spec, setups...)
	control.carriesLargeFrames(control.connect("healthy", control.services[0]), control.a.Ports[0], b.largerThan)
	control.Close()

	s := newProtectedSite(t, spec, setups...)
	old := s.connect("healthy", s.services[0])
	mtu := s.pathMTU(old)
	// Until a node has its tunnel, it counts the peer's packets without a checksum as bad.
	bad := s.badPackets()
	s.detour(b.outage)
	for _, connection := range []*hosts.Connection{old, s.connect("on the detour", s.services[0])} {
		s.carriesLargeFrames(connection, s.a.Ports[1], b.largerThan)
		if got := s.pathMTU(connection); got != mtu {
			t.Errorf("the connection's MTU went from %d to %d", mtu, got)
		}
	}
	if learnt := s.shell(s.a, "ip -4 route show cache; ip -6 route show cache"); learnt != "" {
		t.Errorf("the host learnt a path's MTU:\n%s", learnt)
	}
	if found := s.counters("FragCreates|ReasmReqds"); found != "" {
		t.Errorf("there were fragments:\n%s", found)
	}
	s.wantBadPackets(bad)
}

func TestBulkTCPCrossesRoutersIntact(t *testing.T) {
	t.Parallel()
	const severalSegments, beyondOrdinaryTCP = 16 << 10, 70 << 10
	for name, transfer := range map[string]bulkTransfer{
		"homes":                   {[]hosts.Setup{hosts.Plain}, drainedHome, severalSegments},
		"VXLAN":                   {[]hosts.Setup{hosts.Overlay}, drainedHome, severalSegments},
		"VXLAN without checksums": {[]hosts.Setup{hosts.OverlayWithoutChecksums}, drainedHome, severalSegments},
		"BIG TCP":                 {[]hosts.Setup{hosts.Plain, hosts.BigTCP}, cableCut, beyondOrdinaryTCP},
		"prefixes":                {[]hosts.Setup{hosts.Pods}, silentFault, severalSegments},
	} {
		t.Run(name, func(t *testing.T) { onFabrics(t, []lab.Spec{routed4, routed6}, transfer.test) })
	}
}
