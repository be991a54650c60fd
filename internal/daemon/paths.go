package daemon

import (
	"cmp"
	"net/netip"
	"sync"
	"time"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/kernel/routes"
	"github.com/nicd/nicd/internal/peer"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/wake"
	"github.com/nicd/nicd/linkstate"
)

// paths holds the reconciler's reports on paths and ports, until the engine takes them.
type paths struct {
	kernelReported wake.Signal

	reportsMu sync.Mutex // guards the rest
	// newRoutes says whether the host has a route for a routed path. It holds only what the engine has not yet taken.
	newRoutes map[cluster.PathID]bool
	// detourBans are by port.
	detourBans map[int]string
}

func newPaths() paths {
	return paths{kernelReported: wake.New(), newRoutes: map[cluster.PathID]bool{}, detourBans: map[int]string{}}
}

func (in *instance) bind(ports []linkstate.Port) {
	for i, port := range ports {
		if in.ports == nil || port != in.ports[i] {
			in.sockets.Bind(i, port.Index)
			in.datapath.SetPort(i, port)
		}
	}
	in.ports = ports
}

// noteRoute records whether the host has a route for a path. The reconciler calls it.
func (in *instance) noteRoute(path cluster.PathID, exists bool) {
	in.reportsMu.Lock()
	defer in.reportsMu.Unlock()
	in.newRoutes[path] = exists
	in.kernelReported.Send()
}

// noteDetourBan records why a port's traffic must not take a detour, or "" if it may. The reconciler calls it.
func (in *instance) noteDetourBan(port int, reason string) {
	in.reportsMu.Lock()
	defer in.reportsMu.Unlock()
	if before, known := in.detourBans[port]; !known || before != reason {
		in.detourBans[port] = reason
		in.kernelReported.Send()
	}
}

func (in *instance) takeKernelReports() {
	in.reportsMu.Lock()
	for port, reason := range in.detourBans {
		in.engine.SetDetourBan(time.Now(), port, reason)
	}
	changes := in.newRoutes
	in.newRoutes = map[cluster.PathID]bool{}
	in.reportsMu.Unlock()
	for path, exists := range changes {
		in.engine.SetRouted(time.Now(), path, exists)
	}
}

// fullSize returns the size for a packet that tests a path's MTU. It also limits the path's detours to the size that is
// known to be safe.
func (in *instance) fullSize(path cluster.PathID) int {
	trial, safe := in.sockets.Size(path)
	far := cmp.Or(in.engine.FarMTU(path), trial)
	if safe != 0 {
		in.datapath.SetMTU(path, min(safe, far))
		in.engine.SetPathMTU(time.Now(), path, min(safe, far))
	}
	return min(trial, far)
}

func (in *instance) sampleCounts(path cluster.PathID, slowAfter time.Duration) (counts failover.SampleCounts) {
	counts.Returned, counts.Slow, counts.Slowest = in.datapath.Samples(path, slowAfter)
	return counts
}

func (in *instance) send(work failover.Work) {
	for _, out := range work.Messages {
		if out.Message.Proof == nil {
			in.sockets.Queue(out.Path, out.Message)
		}
	}
	in.sockets.Flush()
	for _, out := range work.Messages {
		if out.Message.Proof != nil {
			in.sendProof(out)
		}
	}
	for _, probe := range work.Probes {
		if probe.About == cluster.NoPath {
			in.sockets.Probe(probe.Path, in.datapath.Probe(probe.Path))
		} else {
			in.sockets.Probe(probe.Path, in.datapath.PathQuery(probe.Path, probe.About))
		}
	}
	in.sendSamples(work.Samples)
	for _, path := range work.Unresolved {
		in.reconciler.ProbeNeighbour(path)
	}
}

// sendSamples builds every packet before it sends any, so that a sample and its follower leave back to back.
func (in *instance) sendSamples(samples []failover.Sample) {
	packets := make([][]byte, len(samples))
	for i, sample := range samples {
		size := 0
		if sample.Large {
			size = in.fullSize(sample.Path)
		}
		payload := in.datapath.Sample(sample.Path, sample.Number, sample.SourcePort)
		packets[i] = in.sockets.Padded(sample.Path, payload, size)
	}
	for i, sample := range samples {
		in.sockets.SendPadded(sample.Path, packets[i])
	}
}

func (in *instance) placeholderGateway(path cluster.PathID) netip.Addr {
	return routes.PlaceholderGateway(in.view.Local(path).Address, in.datapath.PortNumber(in.view.Paths[path].Local))
}

func (in *instance) gatewayWithoutARP(path cluster.PathID) netip.Addr {
	if in.Observe || !in.datapath.AvoidsARP(path) {
		return netip.Addr{}
	}
	return in.placeholderGateway(path)
}

func (in *instance) sendProof(out failover.Message) {
	size := in.fullSize(out.Path)
	if size == 0 {
		return
	}
	home := in.view.Home(out.Link)
	isAnswer := out.Message.Proof.IsAnswer
	proof := peer.Proof{Link: out.Link, Path: out.Path, Message: out.Message}
	proof.Size = size - in.datapath.ProofOverhead(out.Link, out.Path, isAnswer)
	if proof.Size < size && !isAnswer {
		// The kernel ignores a router's "too big" for IP in IP, so also send a plain packet that can provoke one.
		in.sockets.SendPadded(out.Path, in.sockets.Padded(out.Path, nil, size))
	}
	port := in.view.Paths[home].Local
	if home != out.Path && in.ports[port].Receives() && !in.Observe {
		proof.Gateway = in.placeholderGateway(home)
		proof.Size = min(proof.Size, in.ports[port].MTU)
	}
	in.sockets.Prove(proof)
}

// acceptsDetours reports whether the ingress program knows the far port of a proof's path. On a flat fabric a proof can
// reach its home port even if the far port is unknown, but the link's labelled packets could not.
func (in *instance) acceptsDetours(proof *wire.Proof) bool {
	link, isLink := in.view.FindLink(proof.Link.Receiver, proof.Link.Sender)
	path, isPath := in.view.FindPath(proof.Path.Receiver, proof.Path.Sender)
	if !isLink || !isPath || !in.datapath.Peering(link).Accepts {
		return true // the engine judges such a proof
	}
	return in.datapath.Routed(path) || in.datapath.ConfirmedMAC(path) != bpf.MAC{}
}

// arrivalOf says where a datagram came in. A datagram that came by the port through which the stack routes its link
// counts as having come by the link's home port.
func (in *instance) arrivalOf(datagram peer.Datagram) failover.Arrival {
	at := failover.Arrival{Ifindex: datagram.Ifindex, Local: datagram.To, Remote: datagram.From}
	link, found := in.view.FindLink(datagram.To, datagram.From)
	if !found {
		return at
	}
	home := in.ports[in.view.Paths[in.view.Home(link)].Local]
	routedBy := in.datapath.StackRoute(link).Port
	if routedBy != bpf.NoPort && in.ports[routedBy].Index == datagram.Ifindex && home.Receives() {
		at.Ifindex = home.Index
	}
	return at
}
