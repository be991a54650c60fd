// Package sim answers "what if?" by running the daemon's own deciding code on a virtual clock.
package sim

import (
	"container/heap"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/linkstate"
)

const (
	wireDelay = 25 * time.Microsecond
	// assumedSpeed is the speed of a port whose configuration gives none.
	assumedSpeed = 100 * cluster.Gbit
	// maxLinks bounds the ends of links that are simulated, and so the time and the memory.
	maxLinks = 140_000
)

// zero is the scenario's time 0. The daemons start before it.
var zero = time.Unix(1<<30, 0)

// A world is the nodes and their cables. A node is featured if a lease or an event names it. Only links with a featured
// end are simulated, since nothing can happen to the other links.
type world struct {
	*config.Scenario
	now       time.Time
	nodes     []*node
	cables    map[netip.Addr]*cable
	timers    timers
	timersSet int
	// onEvent is called for each event of a node.
	onEvent func(*node, api.Event)
}

type cable struct {
	node   *node
	port   int
	silent bool
}

type node struct {
	view         *cluster.View
	featured     bool
	engine       *failover.Engine
	ports        []linkstate.Port
	holds        []failover.Hold
	evidence     []linkstate.Evidence
	sampleCounts []failover.SampleCounts
	nextStep     time.Time

	pool qos.Pool
	// moved is called after a step that moved a link.
	moved func()
}

func newWorld(s *config.Scenario, start time.Duration) (*world, error) {
	w := &world{Scenario: s, now: zero.Add(start), cables: map[netip.Addr]*cable{}, onEvent: func(*node, api.Event) {}}
	names := map[string]bool{}
	for _, lease := range s.Leases {
		names[lease.Port.Node] = true
	}
	for _, event := range s.Events {
		for _, port := range event.Ports {
			names[port.Node] = true
		}
	}
	featured := slices.DeleteFunc(slices.Clone(s.Nodes), func(n cluster.Node) bool { return !names[n.Name] })
	links := 0
	for i, self := range s.Nodes {
		peers := featured
		if names[self.Name] {
			peers = slices.Concat(s.Nodes[:i], s.Nodes[i+1:])
		}
		view, err := s.View(self, peers)
		if err != nil {
			return nil, err
		}
		links += len(view.Links)
		if links > maxLinks {
			return nil, fmt.Errorf("its leases and events concern more than %d links, which is too many to play: "+
				"name fewer nodes, or use --each-failure", maxLinks/2)
		}
		w.add(view, names[self.Name])
	}
	return w, nil
}

func (w *world) add(view *cluster.View, featured bool) {
	n := &node{
		view:         view,
		featured:     featured,
		moved:        func() {},
		evidence:     make([]linkstate.Evidence, len(view.Paths)),
		sampleCounts: make([]failover.SampleCounts, len(view.Paths)),
	}
	for i, port := range view.Self.Ports {
		w.cables[port.Address] = &cable{node: n, port: i}
		// Ports without a rail are taken to reach all others.
		everywhere, _ := port.Address.Prefix(0)
		megabits := int(speedOf(port) / cluster.Mbit)
		n.ports = append(n.ports, linkstate.Port{Index: i + 1, Subnet: everywhere, Megabits: megabits})
	}
	n.pool.Settings = w.Share
	n.engine = failover.New(w.now, view, failover.Settings{
		Silence: w.Silence, HoldDown: w.HoldDown, AutoFailback: w.AutoFailback, Ranking: w.Ranking,
		Evidence: func(path cluster.PathID) linkstate.Evidence { return take(&n.evidence[path]) },
		SampleCounts: func(path cluster.PathID, _ time.Duration) failover.SampleCounts {
			return take(&n.sampleCounts[path])
		},
	}, slices.Clone(n.ports), nil)
	w.nodes = append(w.nodes, n)
	w.wake(n)
}

func speedOf(port cluster.Port) cluster.Speed {
	if port.Speed == 0 {
		return assumedSpeed
	}
	return port.Speed
}

func (w *world) at(t time.Time, fire func()) {
	w.timersSet++
	heap.Push(&w.timers, timer{t, w.timersSet, fire})
}

func (w *world) after(d time.Duration, fire func()) { w.at(w.now.Add(d), fire) }

// runTo fires every timer that is due at or before end.
func (w *world) runTo(end time.Time) {
	for len(w.timers) > 0 && !w.timers[0].at.After(end) {
		next := heap.Pop(&w.timers).(timer)
		if next.at.After(w.now) {
			w.now = next.at
		}
		next.fire()
	}
	w.now = end
}

// wake schedules a node's next step. Call wake after every input to the node's engine.
func (w *world) wake(n *node) {
	due := n.engine.Due()
	if due.IsZero() || !n.nextStep.IsZero() && !due.Before(n.nextStep) {
		return
	}
	n.nextStep = due
	w.at(due, func() {
		if n.nextStep.Equal(due) {
			n.nextStep = time.Time{}
			w.step(n)
		}
	})
}

func (w *world) step(n *node) {
	moves, work := n.engine.Moves(), n.engine.Step(w.now)
	for _, message := range work.Messages {
		w.send(n, message)
	}
	// An answer is noted at once, and seen at the next step, as the kernel's would be.
	for _, probe := range work.Probes {
		if w.carries(n.view, probe.Path) {
			n.evidence[probe.Path] = linkstate.Evidence{Answered: true, RTT: 2 * wireDelay}
		}
	}
	for _, sample := range work.Samples {
		if w.carries(n.view, sample.Path) {
			n.sampleCounts[sample.Path].Add(sample)
		}
	}
	for _, event := range n.engine.Done(w.now) {
		w.onEvent(n, event)
	}
	if n.engine.Moves() != moves {
		n.moved()
	}
	w.wake(n)
}

func (c *cable) works() bool { return !c.silent && c.node.ports[c.port].State == linkstate.PortUp }

func (w *world) carries(view *cluster.View, path cluster.PathID) bool {
	return w.cables[view.Local(path).Address].works() && w.cables[view.Remote(path).Address].works()
}

func (w *world) send(from *node, message failover.Message) {
	if !w.carries(from.view, message.Path) {
		return
	}
	// A proof has its link's addresses, and the far end's ingress program hands it to the link's home device.
	addressed := message.Path
	if message.Message.Proof != nil {
		addressed = from.view.Home(message.Link)
	}
	at := failover.Arrival{Local: from.view.Remote(addressed).Address, Remote: from.view.Local(addressed).Address}
	to := w.cables[at.Local]
	at.Ifindex = to.port + 1
	w.after(wireDelay, func() {
		sender, _ := to.node.view.FindPeer(at.Remote)
		to.node.engine.Receive(w.now, sender, at, message.Message)
		w.wake(to.node)
	})
}

type timer struct {
	at    time.Time
	order int
	fire  func()
}

type timers []timer

func (t timers) Len() int      { return len(t) }
func (t timers) Swap(i, j int) { t[i], t[j] = t[j], t[i] }
func (t *timers) Push(x any)   { *t = append(*t, x.(timer)) }

func (t timers) Less(i, j int) bool {
	return t[i].at.Before(t[j].at) || t[i].at.Equal(t[j].at) && t[i].order < t[j].order
}

func (t *timers) Pop() any {
	last := (*t)[len(*t)-1]
	*t = (*t)[:len(*t)-1]
	return last
}

// take returns a value and clears it, as the kernel's records are cleared when they are read.
func take[T any](record *T) T {
	var empty T
	value := *record
	*record = empty
	return value
}
