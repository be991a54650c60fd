package daemon

import (
	"cmp"
	"errors"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/kernel/routes"
	"github.com/nicd/nicd/internal/peer"
	"github.com/nicd/nicd/linkstate"
)

// A peerIO carries the engine's messages, probes and samples to the peers, and the peers' messages to the engine. The
// loop's lock guards ports, and the sending methods of sockets.
type peerIO struct {
	loop    *loop
	view    *cluster.View
	plane   *dataPlane
	observe bool
	sockets *peer.Sockets
	// ports are the local ports as last bound.
	ports []linkstate.Port
}

// bind ties the sockets and the programs to the ports that have changed.
func (p *peerIO) bind(ports []linkstate.Port) {
	for i, port := range ports {
		if p.ports == nil || port != p.ports[i] {
			p.sockets.Bind(i, port.Index)
			p.plane.datapath.SetPort(i, port)
		}
	}
	p.ports = ports
}

// fullSize returns the size for a packet that tests a path's MTU. It also limits the path's detours to the size that is
// known to be safe.
func (p *peerIO) fullSize(path cluster.PathID) int {
	trial, safe := p.sockets.Size(path)
	far := cmp.Or(p.loop.engine.FarMTU(path), trial)
	if safe != 0 {
		p.plane.datapath.SetMTU(path, min(safe, far))
		p.loop.engine.SetPathMTU(time.Now(), path, min(safe, far))
	}
	return min(trial, far)
}

func (p *peerIO) send(work failover.Work) {
	for _, out := range work.Messages {
		if out.Message.Proof == nil {
			p.sockets.Queue(out.Path, out.Message)
		}
	}
	p.sockets.Flush()
	for _, out := range work.Messages {
		if out.Message.Proof != nil {
			p.sendProof(out)
		}
	}
	for _, probe := range work.Probes {
		if probe.About == cluster.NoPath {
			p.sockets.Probe(probe.Path, p.plane.datapath.Probe(probe.Path))
		} else {
			p.sockets.Probe(probe.Path, p.plane.datapath.PathQuery(probe.Path, probe.About))
		}
	}
	p.sendSamples(work.Samples)
}

// sendSamples builds every packet before it sends any, so that a sample and its follower leave back to back.
func (p *peerIO) sendSamples(samples []failover.Sample) {
	packets := make([][]byte, len(samples))
	for i, sample := range samples {
		size := 0
		if sample.Large {
			size = p.fullSize(sample.Path)
		}
		payload := p.plane.datapath.Sample(sample.Path, sample.Number, sample.SourcePort)
		packets[i] = p.sockets.Padded(sample.Path, payload, size)
	}
	for i, sample := range samples {
		p.sockets.SendPadded(sample.Path, packets[i])
	}
}

func (p *peerIO) placeholderGateway(path cluster.PathID) netip.Addr {
	return routes.PlaceholderGateway(p.view.Local(path).Address, p.plane.datapath.PortNumber(p.view.Paths[path].Local))
}

func (p *peerIO) gatewayWithoutARP(path cluster.PathID) netip.Addr {
	if p.observe || !p.plane.datapath.AvoidsARP(path) {
		return netip.Addr{}
	}
	return p.placeholderGateway(path)
}

func (p *peerIO) sendProof(out failover.Message) {
	size := p.fullSize(out.Path)
	if size == 0 {
		return
	}
	home := p.view.Home(out.Link)
	isAnswer := out.Message.Proof.IsAnswer
	proof := peer.Proof{Link: out.Link, Path: out.Path, Message: out.Message}
	proof.Size = size - p.plane.datapath.ProofOverhead(out.Link, out.Path, isAnswer)
	if proof.Size < size && !isAnswer {
		// The kernel ignores a router's "too big" for IP in IP, so also send a plain packet that can provoke one.
		p.sockets.SendPadded(out.Path, p.sockets.Padded(out.Path, nil, size))
	}
	port := p.view.Paths[home].Local
	if home != out.Path && p.ports[port].Receives() && !p.observe {
		proof.Gateway = p.placeholderGateway(home)
		proof.Size = min(proof.Size, p.ports[port].MTU)
	}
	p.sockets.Prove(proof)
}

func (p *peerIO) sampleCounts(path cluster.PathID, slowAfter time.Duration) (counts failover.SampleCounts) {
	counts.Returned, counts.Slow, counts.Slowest = p.plane.datapath.Samples(path, slowAfter)
	return counts
}

// appendSendErrors appends, for each link, why this host refuses to send on the link's home path, or nil. The caller
// holds the lock.
func (p *peerIO) appendSendErrors(errs []error, links []failover.LinkSnapshot) []error {
	for i := range links {
		errs = append(errs, p.sockets.SendError(links[i].Home.ID))
	}
	return errs
}

// addSendErrors adds the result of appendSendErrors to the status of each link whose fault the error may explain.
func addSendErrors(links []api.Link, errs []error) {
	for i, err := range errs {
		link := &links[i]
		if link.Code != api.CodeSilent && link.Code != api.CodeNoPath && link.Code != api.CodeNoHello {
			continue
		}
		if errors.Is(err, unix.EPERM) {
			link.Reason += "; this host's firewall drops nicd's packets as they leave"
		} else if err != nil {
			link.Reason += "; this host refuses to send nicd's packets: " + err.Error()
		}
	}
}
