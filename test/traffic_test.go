package test

import (
	"encoding/binary"
	"net"
	"net/netip"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

// traffic is what unmodified programs send between two home addresses.
type traffic struct {
	c   *cluster
	udp []*lab.UDPStream
	tcp *lab.TCPStream
}

func (c *cluster) startTraffic(from, to *lab.Port) *traffic {
	c.t.Helper()
	return c.startTrafficEvery(trafficInterval, from, to)
}

func (c *cluster) startTrafficEvery(interval time.Duration, from, to *lab.Port) *traffic {
	c.t.Helper()
	bound, boundErr := c.StartUDP(from, to, lab.UDPOptions{Interval: interval})
	unbound, unboundErr := c.StartUDP(from, to, lab.UDPOptions{Interval: interval, Unbound: true})
	tcp, tcpErr := c.StartTCP(c.ctx, from.Node, to, interval)
	c.must(boundErr, unboundErr, tcpErr)
	t := &traffic{c, []*lab.UDPStream{bound, unbound}, tcp}
	t.flows()
	return t
}

// awaitSent waits until a stream has sent more than count datagrams.
func (c *cluster) awaitSent(what string, stream *lab.UDPStream, count int) {
	c.t.Helper()
	c.await(what, func() bool {
		sent, _ := stream.Progress()
		return sent > count
	})
}

func (t *traffic) report() (lost int, socketErr error) {
	t.c.t.Helper()
	if _, err := t.tcp.Report(t.c.ctx); err != nil {
		t.logState()
		t.c.t.Fatal(err)
	}
	for _, stream := range t.udp {
		report, err := stream.Report(t.c.ctx)
		t.c.must(err)
		lost += report.Lost
		if report.Err != nil {
			socketErr = report.Err
		}
	}
	return lost, socketErr
}

// logState logs what shows why a TCP stream has stalled: whether the datagrams still get through, and each node's
// sockets, counters, neighbours and backlogs.
func (t *traffic) logState() {
	t.c.t.Helper()
	for _, stream := range t.udp {
		sent, newest := stream.Progress()
		t.c.t.Logf("a UDP stream has sent %d datagrams, and the newest to arrive is number %d", sent, newest)
	}
	for _, node := range t.c.Nodes {
		// The cluster's context has expired by now.
		state, err := node.Shell(t.c.t.Context(), "ss -tnoim; nstat -as; ip neighbour; cat /proc/net/softnet_stat")
		t.c.t.Logf("state of %s (%v):\n%s", node.Name, err, state)
	}
}

// recovers waits until every stream gets through. It allows losses and socket errors.
func (t *traffic) recovers() {
	t.c.t.Helper()
	_, _ = t.report()
}

// flows is recovers, but fails if a socket gave an error since the last check.
func (t *traffic) flows() (lost int) {
	t.c.t.Helper()
	lost, err := t.report()
	t.c.must(err)
	return lost
}

// losesNothing is flows, but also fails if a datagram was lost since the last check.
func (t *traffic) losesNothing() {
	t.c.t.Helper()
	if lost := t.flows(); lost > 0 {
		t.c.t.Fatalf("lost %d datagrams", lost)
	}
}

// leavesBy waits until the streams, and not just nicd's few probes, are seen on a port.
func (t *traffic) leavesBy(port *lab.Port) {
	t.c.t.Helper()
	t.c.await("the traffic on "+port.String(), func() bool {
		before, beforeErr := port.Sent()
		start, _ := t.udp[0].Progress()
		t.c.awaitSent("200 datagrams", t.udp[0], start+200)
		after, afterErr := port.Sent()
		t.c.must(beforeErr, afterErr)
		return after-before >= 400
	})
}

// dwell lets a stream send for some seconds, during which something must not happen.
func (t *traffic) dwell(seconds int) {
	start, _ := t.udp[0].Progress()
	t.c.awaitSent("some seconds of traffic", t.udp[0], start+1000*seconds)
}

// newConnection returns both ends of an idle TCP connection. Their reads and writes fail once the lab's time is up.
func (c *cluster) newConnection(from, to *lab.Port) (client, server net.Conn) {
	c.t.Helper()
	var listener net.Listener
	c.must(to.Node.Do(func() (err error) {
		listener, err = net.Listen("tcp", netip.AddrPortFrom(to.Address, 0).String())
		return err
	}))
	defer listener.Close()
	c.must(from.Node.Do(func() (err error) {
		client, err = net.Dial("tcp", listener.Addr().String())
		return err
	}))
	c.OnClose(func() { client.Close() })
	server, err := listener.Accept()
	c.must(err)
	c.OnClose(func() { server.Close() })
	deadline, _ := c.ctx.Deadline()
	c.must(client.SetDeadline(deadline), server.SetDeadline(deadline))
	return client, server
}

// A pacer sends a datagram only once the last has arrived or has been given up, so its losses do not depend on speed.
type pacer struct {
	*cluster
	client, server *net.UDPConn
	number         uint64
}

func (c *cluster) newPacer(from, to *lab.Port) *pacer {
	c.t.Helper()
	p := &pacer{cluster: c}
	for port, conn := range map[*lab.Port]**net.UDPConn{from: &p.client, to: &p.server} {
		c.must(port.Node.Do(func() (err error) {
			*conn, err = net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(port.Address, 0)))
			return err
		}))
		c.OnClose(func() { (*conn).Close() })
	}
	return p
}

// pacedSize is far above a probe's, so that a port's counters show where the datagrams went.
const pacedSize = 1200

func padded(number uint64) []byte {
	datagram := make([]byte, pacedSize)
	binary.BigEndian.PutUint64(datagram, number)
	return datagram
}

// sendAtOnce sends some datagrams without waiting for them, at least a gap apart. It returns how many did not arrive.
func (p *pacer) sendAtOnce(count int, gap time.Duration) (lost int) {
	p.t.Helper()
	first := p.number
	for range count {
		_, err := p.client.WriteTo(padded(p.number), p.server.LocalAddr())
		p.must(err)
		p.number++
		for sent := time.Now(); time.Since(sent) < gap; { // a sleep would last too long
			continue
		}
	}
	lost = count
	p.must(p.server.SetReadDeadline(time.Now().Add(100 * time.Millisecond)))
	for datagram := make([]byte, 8); lost > 0; {
		if _, err := p.server.Read(datagram); err != nil {
			break
		}
		if binary.BigEndian.Uint64(datagram) >= first {
			lost--
		}
	}
	return lost
}

// send returns how many of some datagrams did not arrive. It fails if one arrives twice.
func (p *pacer) send(count int) (lost int) {
	p.t.Helper()
	first, arrived := p.number, map[uint64]bool{}
	for range count {
		_, err := p.client.WriteTo(padded(p.number), p.server.LocalAddr())
		p.must(err, p.server.SetReadDeadline(time.Now().Add(trafficInterval+20*time.Millisecond)))
		for datagram := make([]byte, 8); !arrived[p.number]; {
			if _, err := p.server.Read(datagram); err != nil {
				break
			}
			number := binary.BigEndian.Uint64(datagram)
			if arrived[number] {
				p.t.Fatalf("datagram %d arrived twice", number)
			}
			if number >= first {
				arrived[number] = true
			}
		}
		p.number++
		time.Sleep(trafficInterval)
	}
	return count - len(arrived)
}
