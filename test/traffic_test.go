package test

import (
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
	_, err := t.tcp.Report(t.c.ctx)
	t.c.must(err)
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
