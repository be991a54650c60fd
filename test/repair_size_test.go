package test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

// wantFullMTU is a script that fails if a host has been told of a lower MTU.
const wantFullMTU = `! { ip -4 route show cache; ip -6 route show cache; } | grep mtu`

// newRoutedSite returns a site with no daemons, and a connection of a set-up's first flow. The set-up must be one whose
// packets cross the routers as IP in IP in a repair.
func newRoutedSite(t *testing.T, spec lab.Spec, setup hosts.Setup) (*site, lastingConnection) {
	t.Helper()
	s := newProtectedSite(t, spec, setup, hosts.WireLike)
	connection := lastingConnection{s.connect("healthy", s.services[0]), s.services[0]}
	s.killDaemons()
	return s, connection
}

func (s *site) atBothEnds(service *hosts.Service, script string) {
	s.t.Helper()
	for _, end := range []hosts.Endpoint{service.Client, service.Server} {
		_, err := end.In.Shell(s.ctx, script)
		s.must(err)
	}
}

func TestARepairCarriesFullSizeSegmentsInIPInIP(t *testing.T) {
	onFabrics(t, []lab.Spec{routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		fullSize := 1448
		if spec.IPv6 {
			fullSize = 1428
		}
		for _, offload := range []string{"on", "off"} {
			s, pods := newRoutedSite(t, spec, hosts.Pods)
			s.atBothEnds(pods.service, "ethtool -K pod0 tx "+offload)
			deadline, _ := s.ctx.Deadline()
			s.must(pods.SetDeadline(deadline), s.a.Ports[0].Blackhole(lab.BothWays))
			for _, size := range []int{fullSize, fullSize - 1, fullSize - 19, fullSize + 1, 64 << 10} {
				s.check("in a repair", pods.service, pods.Exchange(s.ctx, size))
			}
			last := bytes.Repeat([]byte("z"), fullSize-1)
			s.must(sendWithFIN(pods.TCPConn, last))
			if echo, err := io.ReadAll(pods); err != nil || !bytes.Equal(echo, last) {
				t.Errorf("the last %d bytes came back as %d: %v", len(last), len(echo), err)
			}
			s.atBothEnds(pods.service, wantFullMTU)
			s.atBothEnds(pods.service, `nstat -asz TcpInCsumErrors | grep 'TcpInCsumErrors  *0 '`)
		}
	})
}

// A sender whose large packets were lost would still get through, by retransmitting each segment.
func TestARepairCarriesUnsegmentedPacketsInIPInIP(t *testing.T) {
	onFabrics(t, []lab.Spec{routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		s, pods := newRoutedSite(t, spec, hosts.Pods)
		tap, err := s.OpenTap(s.Fabric, s.a.Ports[1].SwitchPort())
		s.must(err, s.a.Ports[0].Blackhole(lab.BothWays))
		s.await("a packet of several segments on the backup", func() bool {
			s.check("in a repair", pods.service, pods.Exchange(s.ctx, 64<<10))
			return slices.ContainsFunc(tap.Frames(), func(frame lab.Frame) bool { return frame.Size > 2000 })
		})
		s.atBothEnds(pods.service, wantFullMTU)
	})
}

// sendWithFIN ends a stream in the segment that has its last bytes.
func sendWithFIN(conn *net.TCPConn, data []byte) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var sendErr error
	err = raw.Control(func(fd uintptr) { sendErr = unix.Send(int(fd), data, unix.MSG_MORE) })
	return errors.Join(err, sendErr, conn.CloseWrite())
}

// In a tunnel too, a sender whose large packets were lost would get through by retransmitting each segment.
func TestARepairCarriesBulkTCPInATunnelInIPInIP(t *testing.T) {
	onFabrics(t, []lab.Spec{routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		s, tunnelled := newRoutedSite(t, spec, hosts.LoopbackOverlay)
		s.must(s.a.Ports[0].Blackhole(lab.BothWays))
		const size = 256 << 10
		s.await("a transfer with few retransmissions", func() bool {
			before := s.retransmissions()
			s.check("in a repair", tunnelled.service, tunnelled.Exchange(s.ctx, size))
			return s.retransmissions()-before < size/labMTU/10
		})
		s.atBothEnds(tunnelled.service, wantFullMTU)
		s.atBothEnds(tunnelled.service, `nstat -asz TcpInCsumErrors | grep 'TcpInCsumErrors  *0 '`)
	})
}

func (s *site) retransmissions() (count int) {
	s.t.Helper()
	_, err := fmt.Sscanf(s.shell(s.a, "nstat -asz TcpRetransSegs | tail -1"), "TcpRetransSegs %d", &count)
	s.must(err)
	return count
}

// A datagramWrite is what one write to a UDP socket holds.
type datagramWrite struct {
	name string
	// Each of the datagrams has as many bytes as fill the MTU, and extra more.
	datagrams, extra int
}

var datagramWrites = []datagramWrite{
	{"a full-size datagram", 1, 0},
	{"a datagram of several fragments", 1, 3000},
	{"full-size datagrams by UDP_SEGMENT", 5, 0},
	{"smaller datagrams by UDP_SEGMENT", 5, -500},
}

// lostWrites returns how many of some writes did not come back whole. It fails if a datagram comes back twice.
func (s *site) lostWrites(service *hosts.Service, write datagramWrite, count int) (lost int) {
	s.t.Helper()
	conn, err := service.DialUDP(s.ctx)
	s.must(err)
	defer conn.Close()
	size := s.pathMTU(conn) - 28 + write.extra
	if s.IPv6 {
		size -= 20
	}
	if write.datagrams > 1 {
		s.must(lab.SetOption(conn, unix.IPPROTO_UDP, unix.UDP_SEGMENT, size))
	}
	awaited := map[string]int{} // each datagram's write
	echo := make([]byte, size+1)
	readFor := func(limit time.Duration) {
		s.must(conn.SetReadDeadline(time.Now().Add(limit)))
		for len(awaited) > 0 {
			length, err := conn.Read(echo)
			if err != nil {
				return
			}
			if _, found := awaited[string(echo[:length])]; !found {
				s.t.Fatalf("%s of flow %q came back twice, or changed", write.name, service.Name)
			}
			delete(awaited, string(echo[:length]))
		}
	}
	for i := range count {
		var data []byte
		for range write.datagrams {
			request := service.NewRequest(size)
			awaited[string(request)] = i
			data = append(data, request...)
		}
		_, err := conn.Write(data)
		s.must(err)
		readFor(10 * time.Millisecond)
	}
	readFor(2 * dropWindow)
	return len(slices.Compact(slices.Sorted(maps.Values(awaited))))
}

// Each end loses the start of its own traffic, and probes can be made only from the writes themselves.
func TestARepairCarriesDatagramsOfEverySizeInIPInIP(t *testing.T) {
	onFabrics(t, []lab.Spec{routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		s := newProtectedSite(t, spec, hosts.Pods, hosts.LoopbackOverlay, hosts.WireLike)
		s.killDaemons()
		home, backup := s.a.Ports[0], s.a.Ports[1]
		for _, service := range []*hosts.Service{s.services[0], s.services[2]} {
			for _, write := range datagramWrites {
				s.must(home.Blackhole(lab.Neither))
				s.await("the way back", func() bool {
					before := s.sentBytes(backup)
					return s.lostWrites(service, write, 3) == 0 && s.sentBytes(backup)-before < pacedSize
				})
				s.must(home.Blackhole(lab.BothWays))
				if lost := s.lostWrites(service, write, 30); lost == 0 || lost > 2*mostLostToARepair {
					t.Errorf("flow %q lost %d writes of %s", service.Name, lost, write.name)
				}
			}
			s.atBothEnds(service, wantFullMTU)
		}
	})
}

// A drain is a detour that is never needless, so every write takes it. The home works, and would show a duplicate.
func TestADetourInIPInIPLosesAndDuplicatesNoDatagram(t *testing.T) {
	onFabrics(t, []lab.Spec{routed4, routed6}, func(t *testing.T, spec lab.Spec) {
		s := newProtectedSite(t, spec, hosts.Pods, hosts.LoopbackOverlay, hosts.WireLike)
		s.detour(drainedHome)
		for _, service := range s.services {
			for _, write := range datagramWrites {
				const count = 20
				before := s.sentBytes(s.a.Ports[1])
				lost := s.lostWrites(service, write, count)
				if sent := s.sentBytes(s.a.Ports[1]) - before; lost > 0 || sent < count*pacedSize {
					t.Errorf("flow %q lost %d writes of %s, and sent %d bytes by the backup",
						service.Name, lost, write.name, sent)
				}
			}
		}
	})
}

// A signature, a SYN and an urgent pointer are all void if a segment is cut.
func TestARepairDeliversAFullSizeSegmentUnchanged(t *testing.T) {
	t.Parallel()
	const syn, rst, ack, urg = 0x02, 0x04, 0x10, 0x20
	const headerSize, flagsAt = 20, 13
	s, pods := newRoutedSite(t, routed4, hosts.Pods)
	open := func(end hosts.Endpoint) (conn *net.IPConn) {
		s.must(end.In.Do(func() (err error) {
			conn, err = net.ListenIP("ip4:tcp", nil)
			return err
		}))
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	sender, receiver := open(pods.service.Client), open(pods.service.Server)
	s.must(s.a.Ports[0].Blackhole(lab.BothWays))
	arrived := make([]byte, labMTU)
	for _, flags := range []byte{syn, rst, ack | urg} {
		segment := pods.service.NewRequest(labMTU - 20)
		segment[flagsAt-1] = headerSize / 4 << 4
		segment[flagsAt] = flags
		s.await(fmt.Sprintf("a segment with the flags %#x", flags), func() bool {
			_, err := sender.WriteTo(segment, &net.IPAddr{IP: pods.service.To.Addr().AsSlice()})
			s.must(err, receiver.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
			for {
				size, _, err := receiver.ReadFrom(arrived)
				if err != nil || bytes.Equal(arrived[:size], segment) {
					return err == nil
				}
			}
		})
	}
}

// Each write is one large packet, of which a healthy link makes no probe. Only an answered probe ends a repair.
func TestABulkSenderComesHomeWithNoDaemon(t *testing.T) {
	t.Parallel()
	const size = 12 << 10
	s := newProtectedSite(t, rails4)
	from, to := s.a.Ports[0], s.b.Ports[0]
	client, server := s.newConnection(from, to)
	s.killDaemons()
	block := make([]byte, size)
	sendsBy := func(port *lab.Port) bool {
		before := s.sentBytes(port)
		for range 100 {
			_, err := client.Write(block)
			s.must(err)
			_, err = io.ReadFull(server, block)
			s.must(err)
		}
		return s.sentBytes(port)-before >= 100*size
	}
	s.must(from.Blackhole(lab.BothWays))
	s.await("the repair", func() bool { return sendsBy(s.a.Ports[1]) })
	s.must(from.Blackhole(lab.Neither))
	s.await("the way back", func() bool { return sendsBy(from) })
}
