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

func (t *traffic) report() (lost int, socketErr error) {
	t.c.t.Helper()
	_, err := t.tcp.Report(t.c.ctx)
	t.c.must(err)
	for _, stream := range t.udp {
		report, err := stream.Report(t.c.ctx)
		t.c.must(err)
		if lost += report.Lost; report.Err != nil {
			socketErr = report.Err
		}
	}
	return lost, socketErr
}

// recovers waits until every stream gets through, whatever it suffered.
func (t *traffic) recovers() {
	t.c.t.Helper()
	_, _ = t.report()
}

// flows also checks that no socket gave an error since the last check.
func (t *traffic) flows() (lost int) {
	t.c.t.Helper()
	lost, err := t.report()
	t.c.must(err)
	return lost
}

// losesNothing also checks that no datagram was lost since the last check.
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
		t.c.await("200 datagrams", func() bool { sent, _ := t.udp[0].Progress(); return sent > start+200 })
		after, afterErr := port.Sent()
		t.c.must(beforeErr, afterErr)
		return after-before >= 400
	})
}
