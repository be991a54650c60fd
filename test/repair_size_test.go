package test

import (
	"bytes"
	"errors"
	"io"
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

// newRoutedPods returns a site with no daemons, and a connection between its pods. Their packets cross the routers as
// IP in IP in a repair. A repair lowers the sender's MTU after twice the silence, so the silence is long.
func newRoutedPods(t *testing.T, spec lab.Spec) (*site, lastingConnection) {
	t.Helper()
	spec.Settings = "[detect]\nsilence = \"10s\"\n"
	s := newProtectedSite(t, spec, hosts.Pods, hosts.WireLike)
	at := slices.IndexFunc(s.services, func(service *hosts.Service) bool { return service.Name == "between pods" })
	pods := lastingConnection{s.connect("healthy", s.services[at]), s.services[at]}
	s.killDaemons()
	return s, pods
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
			s, pods := newRoutedPods(t, spec)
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
		s, pods := newRoutedPods(t, spec)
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

// The tail of a SYN with data would open another connection, and the tail of urgent data would move the urgent byte.
func TestARepairCutsNoSegmentWithSYNOrRSTOrURG(t *testing.T) {
	t.Parallel()
	const syn, rst, ack, urg = 0x02, 0x04, 0x10, 0x20
	const headerSize, flagsAt = 20, 13
	s, pods := newRoutedPods(t, routed4)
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
	segment := make([]byte, 1480)
	segment[flagsAt-1] = headerSize / 4 << 4
	arrived := make([]byte, 1500)
	parts := 0
	s.await("the parts of plain segments", func() bool {
		for _, flags := range []byte{syn, rst, ack | urg, ack} {
			segment[flagsAt] = flags
			_, err := sender.WriteTo(segment, &net.IPAddr{IP: pods.service.To.Addr().AsSlice()})
			s.must(err)
		}
		s.must(receiver.SetReadDeadline(time.Now().Add(10 * time.Millisecond)))
		for {
			if _, _, err := receiver.ReadFrom(arrived); err != nil {
				return parts >= 10
			}
			if arrived[flagsAt] != ack {
				t.Fatalf("a part arrived with the flags %#x", arrived[flagsAt])
			}
			parts++
		}
	})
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
