//go:build vm

package vm

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"strings"
	"time"
)

// marker is in every datagram and segment that pulse sends.
const marker = "pulse in the clear"

// endpoints lists some addresses with a port, as pulse takes them.
func endpoints(port string, addresses []string) string {
	var list []string
	for _, address := range addresses {
		list = append(list, net.JoinHostPort(address, port))
	}
	return strings.Join(list, " ")
}

// homes are b's addresses on its first port.
func (p *pair) homes() []string { return []string{p.B.Address(0), p.B.Address6(0)} }

// listen has b answer on a port of some addresses, until the test ends.
func (p *pair) listen(port string, addresses ...string) {
	p.t.Helper()
	pid := p.on(p.B, `pulse echo %s >>/run/echo 2>&1 &
		until [ $(ss -Hlntup | grep -c pid=$!,) = %d ]; do kill -0 $! || { cat /run/echo; exit 1; }; sleep 0.1; done
		echo $!`, endpoints(port, addresses), 2*len(addresses))
	p.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(p.ctx), time.Minute)
		defer cancel()
		_, _ = p.B.Run(ctx, "kill -KILL %s", pid) // a test that failed has ended it already
	})
}

// wantCalls checks what becomes of a new connection from a to each address: "open", "rejected" or "silent".
func (p *pair) wantCalls(want, port string, addresses ...string) {
	p.t.Helper()
	got := p.on(p.A, "pulse call %s", endpoints(port, addresses))
	if strings.Count(got, want) != len(addresses) {
		p.t.Fatalf("calls to port %s of %s: got %swant all %s", port, addresses, got, want)
	}
}

// lostDuring counts the datagrams that are lost between a and port 7 of some addresses, by default b's homes.
// It fails unless datagrams, a connection from before and a new connection all get through afterwards.
func (p *pair) lostDuring(work func(), addresses ...string) (lost int) {
	p.t.Helper()
	if addresses == nil {
		addresses = p.homes()
	}
	p.on(p.A, "pulse send %s >/run/pulse 2>&1 &", endpoints("7", addresses))
	p.await(p.A, "cat /run/pulse", "flowing")
	work()
	report := p.on(p.A, "pkill -x pulse || true; pidwait -x pulse || true; cat /run/pulse")
	if _, err := fmt.Sscanf(report, "flowing\nlost %d", &lost); err != nil {
		p.t.Fatalf("the traffic does not get through:\n%s", report)
	}
	return lost
}

func (p *pair) losesNothing(work func(), addresses ...string) {
	p.t.Helper()
	if lost := p.lostDuring(work, addresses...); lost > 0 {
		p.t.Fatalf("lost %d datagrams", lost)
	}
}

// markersOn counts how often the marker can be read on a rail's cable during some work.
func (p *pair) markersOn(rail int, work func()) (count int) {
	p.t.Helper()
	stop, err := p.Capture(p.ctx, rail)
	p.must(err)
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(p.ctx), time.Minute)
		defer cancel()
		frames, err := stop(ctx)
		if err != nil {
			p.t.Error(err)
		}
		count = bytes.Count(frames, []byte(marker))
	}()
	work()
	return 0
}

// idle is the work of a check that traffic flows as things stand.
func idle() {}
