package crowd

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

const (
	trafficPort = 9
	// The sender takes the links in turn, in bursts of this many datagrams with a pause between.
	burst, burstPause = 20, 200 * time.Microsecond
)

// Traffic is numbered datagrams on every link of the daemon's first port. None is answered.
type Traffic struct {
	crowd   *Crowd
	sent    []time.Time
	arrived []bool
	// isAway says, by link, that its latest datagram did not come by the first rail. counts tallies its values.
	isAway map[netip.Addr]bool
	counts map[bool]int
}

// StartTraffic sends until the lab is closed.
func (c *Crowd) StartTraffic() (*Traffic, error) {
	var sink, source *net.UDPConn
	sinkErr := c.lab.Nodes[1].Do(func() (err error) {
		sink, err = c.listen(trafficPort)
		return err
	})
	sourceErr := c.lab.Nodes[0].Do(func() (err error) {
		source, err = net.ListenUDP("udp4", &net.UDPAddr{IP: c.view.Self.Ports[0].Address.AsSlice()})
		return err
	})
	if err := errors.Join(sinkErr, sourceErr); err != nil {
		return nil, err
	}
	t := &Traffic{crowd: c, isAway: map[netip.Addr]bool{}, counts: map[bool]int{}}
	c.serve(sink, func(a arrival) {
		t.arrived[binary.BigEndian.Uint64(a.payload)] = true
		if wasAway, isKnown := t.isAway[a.to]; isKnown {
			t.counts[wasAway]--
		}
		t.isAway[a.to] = a.device != c.devices[0]
		t.counts[t.isAway[a.to]]++
	})
	var task sync.WaitGroup
	task.Go(func() { t.send(source) })
	c.lab.OnClose(func() {
		source.Close()
		task.Wait()
	})
	return t, lab.EnlargeBuffers(source)
}

func (t *Traffic) send(conn *net.UDPConn) {
	c := t.crowd
	for number := 0; ; number++ {
		if number%burst == 0 {
			lab.Nap(burstPause)
		}
		c.mu.Lock()
		t.sent = append(t.sent, time.Now())
		t.arrived = append(t.arrived, false)
		c.mu.Unlock()
		to := netip.AddrPortFrom(c.view.Peers[number%len(c.peers)].Ports[0].Address, trafficPort)
		datagram := binary.BigEndian.AppendUint64(nil, uint64(number))
		if _, err := conn.WriteToUDPAddrPort(datagram, to); errors.Is(err, net.ErrClosed) {
			return
		}
	}
}

// AwaitAway waits until no link's datagrams come by the first rail or, if away is false, until all of them do.
func (t *Traffic) AwaitAway(ctx context.Context, away bool) error {
	c, count := t.crowd, 0
	err := lab.Await(ctx, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		count = t.counts[away]
		return count == len(c.peers)
	})
	if err != nil {
		return fmt.Errorf("%d of %d links are where they should be: %w", count, len(c.peers), err)
	}
	return nil
}

// AwaitRecovery waits until a whole round of datagrams, one for each link, has arrived.
func (t *Traffic) AwaitRecovery(ctx context.Context) error {
	c, first := t.crowd, -1
	return lab.Await(ctx, func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		if first < 0 {
			first = len(t.arrived)
		}
		run := 0
		return slices.ContainsFunc(t.arrived[first:], func(arrived bool) bool {
			run++
			if !arrived {
				run = 0
			}
			return run == len(c.peers)
		})
	})
}

// losses returns when each lost datagram was sent, the latest first. A datagram counts as lost once more than a burst
// of later datagrams has arrived.
func (t *Traffic) losses() (sent []time.Time) {
	t.crowd.mu.Lock()
	defer t.crowd.mu.Unlock()
	overtaken := 0
	for number, arrived := range slices.Backward(t.arrived) {
		if arrived {
			overtaken++
		} else if overtaken > burst {
			sent = append(sent, t.sent[number])
		}
	}
	return sent
}

// Lost counts the lost datagrams.
func (t *Traffic) Lost() int { return len(t.losses()) }

// Outage returns how long after since the last lost datagram was sent.
func (t *Traffic) Outage(since time.Time) time.Duration {
	losses := t.losses()
	if len(losses) == 0 {
		return 0
	}
	return max(losses[0].Sub(since), 0)
}
