package test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/internal/hosts"
)

const (
	// defaultRTO is the kernel's own minimum.
	defaultRTO = 200 * time.Millisecond
	// shortRTO is the RTO of a quiet path at the default rto_min, on a kernel of 100 Hz. At 250 Hz it is 12 ms.
	shortRTO = 30 * time.Millisecond
	rtoOff   = "[network]\nrto_min = \"off\"\n"
)

// An rtoConnection is both ends of a TCP connection.
type rtoConnection struct {
	c              *cluster
	name           string
	client, server *net.TCPConn
}

func (c *cluster) openRTOConnection(flow hosts.Flow) *rtoConnection {
	c.t.Helper()
	var listener net.Listener
	c.must(flow.Server.In.Do(func() (err error) {
		listener, err = net.Listen("tcp", fmt.Sprint(":", flow.To.Port()))
		return err
	}))
	defer listener.Close()
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) (err error) {
		_ = raw.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), flow.Client.Device) })
		return err
	}}
	var client net.Conn
	c.must(flow.Client.In.Do(func() (err error) {
		client, err = dialer.DialContext(c.ctx, "tcp", flow.To.String())
		return err
	}))
	c.OnClose(func() { client.Close() })
	server, err := listener.Accept()
	c.must(err)
	c.OnClose(func() { server.Close() })
	deadline, _ := c.ctx.Deadline()
	c.must(client.SetDeadline(deadline), server.SetDeadline(deadline))
	return &rtoConnection{c, flow.Name, client.(*net.TCPConn), server.(*net.TCPConn)}
}

func flowToPort(from *lab.Node, to *lab.Port) hosts.Flow {
	return hosts.Flow{
		Name:   fmt.Sprintf("from %s to %s", from.Name, to),
		Client: hosts.Endpoint{In: from.Namespace},
		Server: hosts.Endpoint{In: to.Node.Namespace},
		To:     netip.AddrPortFrom(to.Address, 4000),
	}
}

func (r *rtoConnection) pass(from, to net.Conn) {
	r.c.t.Helper()
	message := make([]byte, 100)
	_, writeErr := from.Write(message)
	_, readErr := io.ReadFull(to, message)
	r.c.must(writeErr, readErr)
}

// call makes calls that the server answers after a delay.
func (r *rtoConnection) call(count int, delay time.Duration) {
	r.c.t.Helper()
	for range count {
		r.pass(r.client, r.server)
		time.Sleep(delay)
		r.pass(r.server, r.client)
	}
}

func (r *rtoConnection) info(socket *net.TCPConn) (info *unix.TCPInfo) {
	r.c.t.Helper()
	raw, err := socket.SyscallConn()
	r.c.must(err)
	controlErr := raw.Control(func(fd uintptr) {
		info, err = unix.GetsockoptTCPInfo(int(fd), unix.SOL_TCP, unix.TCP_INFO)
	})
	r.c.must(controlErr, err)
	return info
}

func (r *rtoConnection) rto(socket *net.TCPConn) time.Duration {
	return time.Duration(r.info(socket).Rto) * time.Microsecond
}

// awaitShortRTO makes calls until the RTO is short at both ends. On a busy machine it is longer now and then.
func (r *rtoConnection) awaitShortRTO() {
	r.c.t.Helper()
	r.c.await("a short RTO at both ends, "+r.name, func() bool {
		r.call(1, 0)
		return max(r.rto(r.client), r.rto(r.server)) <= shortRTO
	})
}

func (r *rtoConnection) wantDefaultRTO() {
	r.c.t.Helper()
	// The RTO would come down to a lower minimum within twenty round trips.
	r.call(60, 0)
	if rto := min(r.rto(r.client), r.rto(r.server)); rto < defaultRTO {
		r.c.t.Errorf("%s: the RTO is %v, want the kernel's own", r.name, rto)
	}
}

// wantNoNeedlessResends makes calls whose answers take longer than a short RTO. With a long delayed ACK, nearly every
// request would be resent. The few resends that a busy machine causes are allowed.
func (r *rtoConnection) wantNoNeedlessResends() {
	r.c.t.Helper()
	const calls = 40
	before := r.info(r.client).Total_retrans
	r.call(calls, 20*time.Millisecond)
	if resent := r.info(r.client).Total_retrans - before; resent > calls/8 {
		r.c.t.Errorf("%s: %d of %d requests were resent", r.name, resent, calls)
	}
}

func TestHostSocketsGetTheShortRTO(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newProtectedCluster(t, lab.Spec{IPv6: ipv6})
		flow := flowToPort(c.a, c.b.Ports[0])
		unbound := c.openRTOConnection(flow)
		unbound.awaitShortRTO()
		unbound.wantNoNeedlessResends()

		flow.Client.Device = "eth0"
		c.openRTOConnection(flow).awaitShortRTO()
		c.must(c.a.Ports[0].Cut())
		c.awaitVia(c.a.Ports[0], c.b.Ports[0], "eth1")
		c.openRTOConnection(flowToPort(c.a, c.b.Ports[0])).awaitShortRTO()
	})
}

func TestContainersGetTheShortRTO(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		for _, setup := range []hosts.Setup{hosts.Containers, hosts.Pods, hosts.Overlay} {
			t.Run(setup.Name, func(t *testing.T) {
				t.Parallel()
				c := newCluster(t, lab.Spec{IPv6: ipv6})
				site := hosts.New(c.ctx, c.Lab)
				c.must(site.Apply(setup))
				control := c.openRTOConnection(site.Flows[0])
				control.wantDefaultRTO()
				control.wantNoNeedlessResends()

				c.must(c.Protect(c.ctx))
				for _, flow := range site.Flows {
					connection := c.openRTOConnection(flow)
					connection.awaitShortRTO()
					connection.wantNoNeedlessResends()
				}
			})
		}
	})
}

func TestOpenConnectionsGetTheShortRTOAndKeepIt(t *testing.T) {
	bothVersions(t, func(t *testing.T, ipv6 bool) {
		c := newCluster(t, lab.Spec{IPv6: ipv6})
		flow := flowToPort(c.a, c.b.Ports[0])
		early := c.openRTOConnection(flow)
		c.must(c.a.StartDaemon())
		c.awaitLog(c.a, "started")
		early.wantDefaultRTO()
		c.must(c.Protect(c.ctx))
		early.awaitShortRTO()

		c.must(c.b.Stop())
		early.wantNoNeedlessResends()
		early.awaitShortRTO()
		meanwhile := c.openRTOConnection(flow)
		meanwhile.wantDefaultRTO()
		c.must(c.Protect(c.ctx))
		meanwhile.awaitShortRTO()
	})
}

// The container's socket is out of the daemon's reach, and keeps its long delayed ACK.
// Between hosts that forward, the sockets of an open connection can negotiate only from Linux 6.12.
func TestAnOpenConnectionToAContainerKeepsItsRTO(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	site := hosts.New(c.ctx, c.Lab)
	c.must(site.Apply(hosts.Containers))
	fromHost := site.Flows[0]
	fromHost.Client.In = c.a.Namespace
	toContainer := c.openRTOConnection(fromHost)
	toHost := c.openRTOConnection(flowToPort(c.a, c.b.Ports[0]))
	c.must(c.Protect(c.ctx))
	toHost.awaitShortRTO()
	toContainer.wantDefaultRTO()
}

func TestTheShortRTOCanBeOffAtOneEnd(t *testing.T) {
	t.Parallel()
	c := newCluster(t, lab.Spec{})
	flow := flowToPort(c.a, c.b.Ports[0])
	early := c.openRTOConnection(flow)
	c.must(c.a.StartDaemon())
	c.awaitLog(c.a, "started")
	c.must(c.WriteConfig(c.Config()+rtoOff), c.Protect(c.ctx))
	c.openRTOConnection(flow).wantDefaultRTO()
	early.wantDefaultRTO()

	c.must(c.WriteConfig(c.Config()), c.b.Process().Signal(syscall.SIGHUP))
	early.awaitShortRTO()
	c.must(c.Protect(c.ctx))
	c.openRTOConnection(flow).awaitShortRTO()
}

func TestAHostThatIsNoPeerSeesNoChange(t *testing.T) {
	t.Parallel()
	c := newProtectedCluster(t, lab.Spec{})
	stranger, err := c.AddHost("stranger")
	c.must(err)
	port := stranger.NewPort(0, "eth0", "10.0.0.99/16")
	c.must(port.Install())
	tap, err := c.OpenTap(stranger.Namespace, "eth0")
	c.must(err)
	c.openRTOConnection(flowToPort(c.a, port)).wantDefaultRTO()
	c.openRTOConnection(flowToPort(stranger, c.a.Ports[0])).wantDefaultRTO()
	if announcesACKDelay(tap) {
		t.Error("a host that is no peer was sent nicd's TCP option")
	}

	tap, err = c.OpenTap(c.b.Namespace, "eth0")
	c.must(err)
	c.openRTOConnection(flowToPort(c.a, c.b.Ports[0])).call(1, 0)
	if !announcesACKDelay(tap) {
		t.Error("a peer was not sent nicd's TCP option")
	}
}

func announcesACKDelay(tap *lab.Tap) bool {
	return slices.ContainsFunc(tap.Frames(), func(frame lab.Frame) bool {
		return bytes.Contains(frame.Start, []byte{254, 5, 'n', 'i'})
	})
}
