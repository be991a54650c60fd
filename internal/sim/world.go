// Package sim answers "what if?" by running the daemon's own deciding code on a virtual clock.
package sim

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/qos"
	"github.com/nicd/nicd/internal/sim/network"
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

// A world is a scenario on a virtual network. A node is featured if a lease or an event names it. Only links with a
// featured end are simulated, since nothing can happen to the other links.
type world struct {
	*config.Scenario
	*network.Network
	nodes  []*node
	byHost map[*network.Node]*node
	// onEvent is called for each event of a node.
	onEvent func(*node, api.Event)
}

type node struct {
	*network.Node
	featured bool
	holds    []failover.Hold

	pool qos.Pool
	// moved is called after a step that moved a link.
	moved func()
}

func newWorld(s *config.Scenario, start time.Duration) (*world, error) {
	w := &world{
		Scenario: s, Network: network.New(zero.Add(start), wireDelay),
		byHost: map[*network.Node]*node{}, onEvent: func(*node, api.Event) {},
	}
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
	var views []*cluster.View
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
		views = append(views, view)
		w.add(self, names[self.Name])
	}
	settings := failover.Settings{
		Silence: s.Silence, HoldDown: s.HoldDown, AutoFailback: s.AutoFailback, Ranking: s.Ranking,
	}
	for i, n := range w.nodes {
		n.Start(views[i], settings)
	}
	return w, nil
}

func (w *world) add(self cluster.Node, featured bool) {
	n := &node{Node: w.Add(self), featured: featured, moved: func() {}}
	for i, port := range self.Ports {
		n.Ports[i].Megabits = int(speedOf(port) / cluster.Mbit)
	}
	n.pool.Settings = w.Share
	moves := 0
	n.OnDone = func(events []api.Event) {
		for _, event := range events {
			w.onEvent(n, event)
		}
		if n.Engine.Moves() != moves {
			moves = n.Engine.Moves()
			n.moved()
		}
	}
	w.nodes = append(w.nodes, n)
	w.byHost[n.Node] = n
}

func speedOf(port cluster.Port) cluster.Speed {
	if port.Speed == 0 {
		return assumedSpeed
	}
	return port.Speed
}

// locate returns the node that has an address, and the index of that port.
func (w *world) locate(address netip.Addr) (*node, int) {
	port := w.Port(address)
	return w.byHost[port.Node], slices.Index(port.Node.Ports, port)
}

// runTo fires every timer that is due at or before end.
func (w *world) runTo(end time.Time) { w.RunUntil(end.Add(time.Nanosecond)) }
