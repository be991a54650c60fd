package failover

import (
	"cmp"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/policy"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// A port belongs to this node or to a peer. Of a peer's port, only what the peer reports is known.
type port struct {
	linkstate.Port
	config       cluster.Port
	since        time.Time
	listed       bool // in the peer's latest state
	healthyPaths int  // how many of its paths are alive and lose nothing

	queue policy.Gauge
	rdma  wire.RDMA
	// detourBan says why the data plane cannot send a local port's links by another port, or is "".
	detourBan string

	// The remaining fields are for local ports only.
	nic         int // the index of the first port on the same device
	paths       []*path
	nextSibling int // where suspectSiblings goes on
	probes      ProbeCounts
	tests       lossTests
}

func (p *port) name() string { return cmp.Or(p.config.Device, p.Device, p.config.Name()) }
func (p *port) up() bool     { return p.State == linkstate.PortUp }

func (p *port) isReleased() bool { return p.State == linkstate.PortReleased }

// sharesCable reports whether one fault would take both ports of a node.
func (p *port) sharesCable(other *port) bool {
	return p == other || p.Cable != 0 && p.Cable == other.Cable
}

// takesDetours reports whether a local port's device can be handed packets that arrived by another.
func (p *port) takesDetours() bool {
	return (p.up() || p.State == linkstate.PortNoCarrier) && p.Subnet.IsValid()
}

// A path is a local port and a peer's port. Each path is the home of one link.
type path struct {
	linkstate.Path
	id            cluster.PathID
	link          *link // whose home this path is
	peer          *peer
	local, remote *port
	// confirmed says that the ports share a rail, or have answered each other. Other pairs are neither paths nor links.
	confirmed bool
	// routed says that the kernel has a route for the path, through a router.
	routed bool
	// lacksRoute says that the kernel has been asked for a route, and has none.
	lacksRoute bool
	// reprobe asks for another round of probes, once every link on the path has seen the last round's verdict.
	reprobe    bool
	missesSeen int   // by wantsNewNeighbour
	controlFor *path // the path that the next probe asks about
	// unlisted says that the peer's configuration lacks one of the path's ports.
	unlisted bool
	// unknownToPeer says that the pair is unlisted, or that one of its ports has released its address. Such a pair is
	// neither a path nor a link.
	unknownToPeer bool
	// removed says that the path has left this node's configuration, so its id means nothing.
	removed bool

	// measuredMTU is zero until the daemon has measured the path.
	measuredMTU int

	// keptDamping is as last handed out.
	keptDamping linkstate.Damping

	monitor lossMonitor
	delay   policy.Gauge
	// latestDelay is the latest probe's round trip.
	latestDelay time.Duration
	busy        time.Time // when traffic was last seen
	// needsLossTest says that the path has died, or a link has left it unplanned, since it last passed a loss test.
	needsLossTest bool
	// testWanted asks for a test round in this step.
	testWanted bool
	// countedHealthy says that the local port's healthyPaths includes the path.
	countedHealthy bool
	// awaitsTest says that the path is among those that wait for their port's loss tests.
	awaitsTest bool
	// inOrder says that rank has added the path to a link's order. It is false outside rank.
	inOrder bool
}

// known returns the facts by which the policy last ranked the path.
func (p *path) known() *policy.Path { return &p.peer.known[p.id-p.peer.paths[0].id] }

// usable reports whether both ports are up, as far as this node knows.
func (p *path) usable() bool { return p.isCandidate() && p.local.up() && p.remote.up() }

// watched reports whether the path is probed.
func (p *path) watched() bool { return p.peer.can().reflectProbes && p.usable() }

// stable reports whether the path needs nothing but routine probes.
func (p *path) stable() bool {
	doubted, _ := p.Doubt()
	return doubted.IsZero() && p.is(linkstate.Alive)
}

func (p *path) is(health linkstate.Health) bool {
	current, _ := p.Health()
	return current == health
}

func (p *path) ends() wire.Ends {
	return wire.Ends{Sender: p.local.config.Address, Receiver: p.remote.config.Address}
}

// idOf returns a path's id, or NoPath.
func idOf(p *path) cluster.PathID {
	if p == nil {
		return cluster.NoPath
	}
	return p.id
}

// findPath returns the path whose ends a peer named, or nil if this node has no such path to that peer.
func (e *Engine) findPath(p *peer, theirs wire.Ends) *path {
	if id, ok := e.view.FindPath(theirs.Receiver, theirs.Sender); ok && e.paths[id].peer == p {
		return e.paths[id]
	}
	return nil
}

// SetPorts tells the engine the state of the local ports, in the view's order.
func (e *Engine) SetPorts(now time.Time, ports []linkstate.Port) {
	for i, local := range e.ports {
		if local.Port == ports[i] {
			continue
		}
		before := local.State
		local.Port = ports[i]
		for _, path := range local.paths {
			path.peer.triggerUpdate(now)
			e.wake(now, path.peer)
		}
		if local.State != before {
			local.since = now
			e.events.notePort(now, local, before)
		}
		if local.State != before && (local.isReleased() || before == linkstate.PortReleased) {
			for _, path := range local.paths {
				e.reviewOwnership(now, path)
			}
		}
		if local.State != before && local.up() {
			for _, path := range local.paths {
				e.retry(now, path)
			}
		}
	}
}

// retry starts a new round of probes on a dead path, after a change that may have revived the path.
func (e *Engine) retry(now time.Time, p *path) {
	if p.is(linkstate.Dead) {
		e.suspect(now, p)
	}
}

func (e *Engine) observe(now time.Time, p *path) {
	evidence := e.settings.Evidence(p.id)
	if p.usable() {
		missed := p.Observe(now, evidence)
		if missed && p.watched() && p.confirmed {
			p.local.probes.count(1, 0)
		}
		if evidence.Heard {
			p.busy = now
		}
		if evidence.Answered {
			p.local.probes.addRTT(evidence.RTT)
			p.latestDelay = evidence.RTT
			p.monitor.noteRoundTrip(evidence.RTT)
			p.delay.Add(int64(evidence.RTT), int64(leastDelay))
		}
		if evidence.Answered && !p.confirmed {
			p.confirmed = true
			p.peer.scheduleUpdate(now)
		}
		p.peer.countMissWithTraffic(now, evidence, e.intervals.probes.Interval)
	} else if p.isCandidate() && !p.is(linkstate.Dead) {
		p.Fail(now)
	}
}

func (e *Engine) suspect(now time.Time, p *path) {
	if !p.watched() {
		return
	}
	e.observe(now, p)
	// A new round would hide the last round's verdict from the links that have yet to see that verdict.
	if p.SilentThrough(time.Time{}) {
		p.reprobe = true
	} else {
		p.Suspect(now)
	}
	e.wake(now, p.peer)
}

// suspectSiblings tests a few more of a port's paths after one has gone silent. If the port is at fault, each failure
// leads to a few more tests, so the port's idle links move with the busy ones.
func (e *Engine) suspectSiblings(now time.Time, local *port) {
	const siblings = 8
	for range min(siblings, len(local.paths)) {
		local.nextSibling = (local.nextSibling + 1) % len(local.paths)
		if sibling := local.paths[local.nextSibling]; sibling.is(linkstate.Alive) {
			e.suspect(now, sibling)
		}
	}
}
