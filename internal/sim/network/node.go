package network

import (
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/linkstate"
)

// A Node is a host with its BPF maps and its daemon. Any of the hooks may be nil.
type Node struct {
	Ports []*Port
	// View is nil while the programs are not attached.
	View *cluster.View
	// Engine is nil while no daemon runs. A timer that gives the engine an input must then call Wake.
	Engine *failover.Engine

	// OnWork is called in each step, after the maps are written and before anything is sent.
	OnWork func(failover.Work)
	// OnDone is called at the end of each step, with the events that are ready.
	OnDone func([]api.Event)
	// Loop replaces the event loop, for a daemon with more parts than the engine. It is called after each input and at
	// each wake-up, and must call Step.
	Loop func()
	// Stall returns how long the host, kernel and all, puts off what is due now.
	Stall func() time.Duration

	network *Network
	// rank orders the steps of one instant: they come after all other timers, and node by node.
	rank     int
	paths    []*path
	silence  time.Duration
	nextStep time.Time

	boots, runs int
	// met has the latest run of each peer's daemon from which this run has had a message.
	met map[*Node]int
}

// Start runs a new daemon, which adopts what the maps hold. The node fills in the settings that come from the kernel.
func (n *Node) Start(view *cluster.View, settings failover.Settings) {
	n.load(view)
	n.runs++
	n.met = map[*Node]int{}
	adopted := map[cluster.LinkID]cluster.Forwarding{}
	for link := range view.LinkIDs() {
		if forwarding := n.Forwarding(link); forwarding.Active != cluster.NoPath {
			adopted[link] = forwarding
		}
	}
	for _, p := range n.paths {
		p.evidence = linkstate.Evidence{}
		p.samples = failover.SampleCounts{}
	}
	n.Engine = failover.New(n.network.now, view, n.bind(settings), n.portStates(), adopted)
	n.reportRoutes()
	n.Wake()
}

// Reload gives the running daemon a new configuration.
func (n *Node) Reload(view *cluster.View, settings failover.Settings) {
	n.load(view)
	n.Engine.Reconfigure(n.network.now, view, n.bind(settings), n.portStates())
	n.reportRoutes()
	n.Wake()
}

// Stop ends the daemon. The programs go on forwarding, repairing and answering probes.
func (n *Node) Stop() { n.Engine = nil }

// Reboot ends the daemon, and removes the programs with their maps.
func (n *Node) Reboot() {
	n.Stop()
	for _, p := range n.paths {
		p.id = cluster.NoPath
	}
	n.paths = nil
	n.View = nil
	n.boots++
}

// bind joins the settings to the node's kernel.
func (n *Node) bind(settings failover.Settings) failover.Settings {
	n.silence = settings.Silence
	settings.Hello.BootID = [16]byte{1, byte(n.boots), byte(n.boots >> 8)}
	settings.Evidence = func(id cluster.PathID) linkstate.Evidence { return take(&n.paths[id].evidence) }
	settings.Damping = func(id cluster.PathID) linkstate.Damping { return n.paths[id].damping }
	settings.SampleCounts = func(id cluster.PathID, _ time.Duration) failover.SampleCounts {
		return take(&n.paths[id].samples)
	}
	return settings
}

// portStates returns the states of the ports that the daemon's configuration has.
func (n *Node) portStates() []linkstate.Port {
	states := make([]linkstate.Port, len(n.View.Self.Ports))
	for i, port := range n.View.Self.Ports {
		states[i] = n.network.Port(port.Address).Port
	}
	return states
}

// reportRoutes tells the engine which routed paths have a route. A port keeps its routes when it loses its carrier.
func (n *Node) reportRoutes() {
	for _, p := range n.paths {
		if state := p.local.State; p.hops > 1 {
			n.Engine.SetRouted(n.network.now, p.id, state == linkstate.PortUp || state == linkstate.PortNoCarrier)
		}
	}
}

// Wake schedules the engine's next step.
func (n *Node) Wake() {
	if n.Engine != nil {
		n.WakeBy(n.Engine.Due())
	}
}

// WakeBy schedules a wake-up, unless an earlier one is set. The zero time means never.
func (n *Node) WakeBy(due time.Time) {
	if due.IsZero() || !n.nextStep.IsZero() && !due.Before(n.nextStep) {
		return
	}
	n.nextStep = due
	n.network.set(due.Sub(n.network.now), n.rank, func() {
		if n.nextStep.Equal(due) {
			n.nextStep = time.Time{}
			n.wakeUp()
		}
	})
}

func (n *Node) wakeUp() {
	if n.Engine == nil {
		return
	}
	switch stall := n.stall(); {
	case stall > 0:
		n.WakeBy(n.network.now.Add(stall))
	case n.Loop != nil:
		n.Loop()
	case n.Engine.Due().After(n.network.now):
		n.Wake()
	default:
		n.Step()
	}
}

func (n *Node) stall() time.Duration {
	if n.Stall == nil {
		return 0
	}
	return n.Stall()
}

// finishInput has the daemon do the work that follows from an input to its engine.
func (n *Node) finishInput() {
	if n.Loop != nil {
		n.Loop()
	} else {
		n.Wake()
	}
}

// Step runs the engine once, and carries out its work.
func (n *Node) Step() {
	work := n.Engine.Step(n.network.now)
	n.apply(work)
	if n.OnWork != nil {
		n.OnWork(work)
	}
	for _, message := range work.Messages {
		n.sendMessage(message)
	}
	for _, probe := range work.Probes {
		n.paths[probe.Path].sendProbe(n.path(probe.About))
	}
	for _, sample := range work.Samples {
		n.paths[sample.Path].sendSample(sample)
	}
	events := n.Engine.Done(n.network.now)
	if n.OnDone != nil {
		n.OnDone(report.Events(events, false))
	}
	n.Wake()
}
