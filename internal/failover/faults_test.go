package failover_test

import (
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/sim/network"
	"github.com/nicd/nicd/linkstate"
)

// A cable is a port with the faults that a test has given it.
type cable struct {
	*network.Port
	host *host
	faults
}

type faults struct {
	dropsIn, dropsOut bool
	// firewalled lets in only packets that are addressed to the cable's own port.
	firewalled bool
	// queue delays all that comes in, and dropsProbes is a queue that has room only for traffic.
	queue       time.Duration
	dropsProbes bool
	// loss is the share of frames that the cable drops in each direction, and dropsLarge drops all of full size.
	loss       float64
	dropsLarge bool
}

func (w *world) transit(frame network.Frame) (queued time.Duration, arrives bool) {
	from, to := w.cables[frame.From], w.cables[frame.To]
	isDropped := !passes(from, to) ||
		frame.IsDetour && to.firewalled ||
		frame.IsLarge && (from.dropsLarge || to.dropsLarge) ||
		frame.Kind == network.Probe && to.dropsProbes ||
		frame.Kind == network.Message && w.happens(w.messageLoss) ||
		w.happens(from.loss+to.loss)
	return to.queue, !isDropped
}

func (w *world) happens(chance float64) bool { return chance > 0 && w.random.Float64() < chance }

func passes(from, to *cable) bool {
	return from.State == linkstate.PortUp && to.State == linkstate.PortUp && !from.dropsOut && !to.dropsIn
}

// stall lets a host that thaws work through its backlog in any order.
func (w *world) stall(h *host) time.Duration {
	if !w.Now().Before(h.thaws) {
		return 0
	}
	return h.thaws.Sub(w.Now()) + time.Duration(w.random.IntN(200_000))
}

// A fastStream has a packet for each step of a local repair, and a slowStream costs a test less time.
const fastStream, slowStream = 200 * time.Microsecond, time.Millisecond

// A stream is one-way traffic on a link. Nothing answers it, which is the hardest case to judge.
type stream struct {
	sent, delivered int
	// by is the path of the latest packet.
	by      cluster.PathID
	stopped bool
}

// send starts a stream of a packet in each interval.
func (w *world) send(h *host, link cluster.LinkID, interval time.Duration) *stream {
	s := &stream{}
	delivered := func() { s.delivered++ }
	var next func()
	next = func() {
		if s.stopped {
			return
		}
		if h.View != nil && !w.Now().Before(h.thaws) {
			s.sent++
			s.by = h.Send(link, delivered)
		}
		w.After(interval, next)
	}
	next()
	return s
}
