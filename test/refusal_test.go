package test

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"
)

// A fallback route also draws packets that no detour can carry. TCP retries a refused packet twice a second, and so
// would give up long before it does for want of a route.
func TestTCPOutlastsAnOutageThatNoDetourCovers(t *testing.T) {
	t.Parallel()
	s := newProtectedSite(t, routed4)
	from, to := s.a.Ports[0], s.b.Ports[0]
	source := netip.MustParsePrefix("192.0.2.1/32")
	s.shell(s.a, "ip address add %s dev lo", source)
	s.must(from.RouteBehind(source))
	s.shell(s.b, "ip route add %s via %s", source, to.Address.Prev())
	// With this setting, TCP bears refusals for 2.7 s, and losses for 12.6 s.
	s.must(s.a.Sysctl("ipv4/tcp_retries2", "5"))
	var listener net.Listener
	s.must(s.b.Do(func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(to.Address, 0).String())
		return err
	}))
	defer listener.Close()
	var client net.Conn
	s.must(s.a.Do(func() (err error) {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: source.Addr().AsSlice()}}
		client, err = dialer.DialContext(s.ctx, "tcp", listener.Addr().String())
		return err
	}))
	defer client.Close()
	s.must(from.SetDown())
	s.awaitVia(from, to, "eth1")
	// Other traffic keeps the backup out of doubt. A late segment on a doubted path is always reported as sent.
	s.startTrafficEvery(time.Millisecond, from, to)

	_, err := client.Write([]byte{0})
	s.must(err, client.SetReadDeadline(time.Now().Add(4*time.Second)))
	if _, err := client.Read([]byte{0}); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the connection has ended: %v", err)
	}
}
