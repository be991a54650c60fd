package main

import (
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/linkstate"
)

const wireDelay = 50 * time.Microsecond

type cable struct {
	node           *node
	rail           int
	pulled, silent bool
}

func (c *cable) works() bool { return !c.pulled && !c.silent }

func (c *cable) set(pulled, silent bool) {
	n := c.node
	n.logf("%s/eth%d: pulled %t, silent %t", n.name, c.rail, pulled, silent)
	c.pulled, c.silent = pulled, silent
	n.disturbed = n.now
	n.handle(func() { n.engine.SetPorts(n.now, n.ports()) })
}

func (n *node) ports() (ports []linkstate.Port) {
	for _, port := range n.view.Self.Ports {
		c, state := n.cables[port.Address], linkstate.PortUp
		if c.pulled {
			state = linkstate.PortNoCarrier
		}
		ports = append(ports, linkstate.Port{State: state, Index: c.rail + 1})
	}
	return ports
}

func (n *node) carries(path cluster.PathID) bool {
	return n.cables[n.view.Local(path).Address].works() && n.cables[n.view.Remote(path).Address].works()
}

// pathOf returns the path by which a link's packets leave, whether or not a daemon runs.
func (n *node) pathOf(link cluster.LinkID) cluster.PathID {
	if forwarding, steered := n.steered[link]; steered {
		return forwarding.Active
	}
	return n.view.Home(link)
}

// stepEngine plays the kernel's part. Probes are answered by the peer's programs, which outlive its daemon.
func (n *node) stepEngine() {
	work := n.engine.Step(n.now)
	for _, s := range work.Updates {
		n.steered[s.Link] = s.Forwarding
		if s.Forwarding.Active == cluster.NoPath {
			delete(n.steered, s.Link)
		}
	}
	n.manager.Report(work.Reports)
	for _, message := range work.Messages {
		n.sendToPeer(message)
	}
	for _, probe := range work.Probes {
		if n.carries(probe.Path) {
			n.evidence[probe.Path] = linkstate.Evidence{Answered: true, RTT: 2 * wireDelay}
		}
	}
	for _, sample := range work.Samples {
		if n.carries(sample.Path) {
			n.sampleCounts[sample.Path].Add(sample)
		}
	}
	n.logEvents(n.engine.Done(n.now))
}

func (n *node) sendToPeer(message failover.Message) {
	if !n.carries(message.Path) || n.unlucky() && n.oneIn(4) {
		return
	}
	// A proof has its link's addresses, and the far end's ingress program hands it to the link's home device.
	addressed := message.Path
	if message.Message.Proof != nil {
		addressed = n.view.Home(message.Link)
	}
	at := failover.Arrival{Local: n.view.Remote(addressed).Address, Remote: n.view.Local(addressed).Address}
	cable, run := n.cables[at.Local], n.run
	at.Ifindex = cable.rail + 1
	to := cable.node
	to.later(wireDelay, func() {
		peer, _ := to.view.FindPeer(at.Remote)
		to.engine.Receive(n.now, peer, at, message.Message)
		if to.met[peer] < run {
			to.met[peer] = run
			to.engine.Reconnected(n.now, peer)
		}
	})
}

// reaches reports whether the two-phase commit's messages get to another node. They take any path that works.
func (n *node) reaches(other *node) bool {
	for rail, port := range n.view.Self.Ports {
		if n.cables[port.Address].works() && n.cables[other.view.Self.Ports[rail].Address].works() {
			return n.side == other.side
		}
	}
	return false
}
