// Package network runs real failover engines on a virtual clock, against a model of all that lies outside them: the
// fabric, the BPF programs and the daemon's event loop. "nicd simulate" and the tests of the deciding code share it.
//
// The ports' subnets define the fabric. Two ports in one subnet share a switch, and any other two reach each other only
// if both have a gateway. So rails have a subnet each, a flat fabric has one subnet, and a routed fabric has gateways.
//
// The model follows bpf/probe.h, bpf/liveness.h and bpf/repair.h. It leaves out the node-wide rate limits, the silence
// of a whole port, the second copies of TCP segments, neighbours, and the bytes of packets.
package network

import (
	"net/netip"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// A Network is some nodes, the fabric between them, and their clock.
type Network struct {
	Clock
	// Transit, if not nil, decides on each frame that the fabric would carry: how long it waits in queues, and whether
	// it arrives.
	Transit func(Frame) (queued time.Duration, arrives bool)

	hopDelay time.Duration
	nodes    []*Node
	ports    map[netip.Addr]*Port
}

// A Port is a node's device with its cable. Set the embedded fields before the node starts, and then only by SetState.
type Port struct {
	linkstate.Port
	Node    *Node
	Address netip.Addr
	// HasGateway gives the port a route to other subnets.
	HasGateway bool
	// Silent drops every frame, and leaves the carrier up.
	Silent bool
}

// A Frame is a packet between two ports.
type Frame struct {
	From, To *Port
	Kind     Kind
	// IsDetour marks a link's traffic or proof on a path other than the link's home.
	IsDetour bool
	// IsLarge marks a frame of the path's full size.
	IsLarge bool
}

// A Kind says what a frame holds.
type Kind uint8

const (
	// Probe is any probe, or its answer.
	Probe Kind = iota
	// Message is what a daemon sends to another daemon.
	Message
	// Traffic is a link's packet.
	Traffic
)

// New returns a network without nodes. A frame takes hopDelay across a switch, and twice that across a router.
func New(start time.Time, hopDelay time.Duration) *Network {
	return &Network{Clock: Clock{start: start, now: start}, hopDelay: hopDelay, ports: map[netip.Addr]*Port{}}
}

// Add adds a node on which nicd has never run. Its ports are up, in a subnet that has all addresses.
func (w *Network) Add(config cluster.Node) *Node {
	n := &Node{network: w, rank: len(w.nodes) + 1}
	for i, configured := range config.Ports {
		port := &Port{Node: n, Address: configured.Address}
		port.Index = i + 1
		port.Subnet = netip.PrefixFrom(configured.Address, 0).Masked()
		n.Ports = append(n.Ports, port)
		w.ports[port.Address] = port
	}
	w.nodes = append(w.nodes, n)
	return n
}

// Port returns the port that has an address, or nil.
func (w *Network) Port(address netip.Addr) *Port { return w.ports[address] }

// RunUntil fires every timer that is due before end. It first wakes all nodes, so a caller may use their engines
// between two runs.
func (w *Network) RunUntil(end time.Time) {
	for _, n := range w.nodes {
		n.Wake()
	}
	for more := true; more; {
		more = w.Advance(end)
	}
}

// Works reports whether the port sends and receives.
func (p *Port) Works() bool { return p.State == linkstate.PortUp && !p.Silent }

// SetState changes the port's state, and tells the node's daemon as netlink would.
func (p *Port) SetState(state linkstate.PortState) {
	p.State = state
	if n := p.Node; n.Engine != nil {
		n.Engine.SetPorts(n.network.now, n.portStates())
		n.reportRoutes()
		n.finishInput()
	}
}

// hopsBetween returns 1 for a switched path, 2 for a routed path, and 0 if the fabric does not join the ports.
func hopsBetween(from, to *Port) int {
	switch {
	case from.Subnet.Contains(to.Address) && to.Subnet.Contains(from.Address):
		return 1
	case from.HasGateway && to.HasGateway:
		return 2
	}
	return 0
}

// transmit sends a frame along a path. It calls arrive with the far end's record of that path, unless the frame is lost
// or the far end's programs do not know the path.
func (p *path) transmit(frame Frame, arrive func(far *path)) {
	if !p.carries() {
		return
	}
	w := p.local.Node.network
	delay := time.Duration(p.hops) * w.hopDelay
	if w.Transit != nil {
		frame.From = p.local
		frame.To = p.remote
		queued, arrives := w.Transit(frame)
		if !arrives {
			return
		}
		delay += queued
	}
	w.After(delay, func() { p.deliver(arrive) })
}

func (p *path) deliver(arrive func(far *path)) {
	receiver := p.remote.Node
	if stall := receiver.stall(); stall > 0 {
		receiver.network.After(stall, func() { p.deliver(arrive) })
	} else if far := p.farEnd(); far != nil {
		arrive(far)
	}
}

func (p *path) carries() bool { return p.hops > 0 && p.local.Works() && p.remote.Works() }
