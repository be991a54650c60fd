package daemon

import (
	"time"

	"github.com/nicd/nicd/bpf"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/peer"
	"github.com/nicd/nicd/internal/peer/wire"
)

func (p *peerIO) handleDatagrams(datagrams []peer.Datagram) {
	for _, datagram := range datagrams {
		p.handleDatagram(datagram)
	}
}

func (p *peerIO) handleDatagram(datagram peer.Datagram) {
	now := time.Now()
	if datagram.Unauthentic {
		p.loop.engine.Unauthentic(now, datagram.Peer)
		return
	}
	result := p.sockets.Admit(datagram)
	if proof := datagram.Message.Proof; proof != nil && !p.acceptsDetours(proof) {
		datagram.Message.Proof = nil
	}
	if result == wire.Accept || result == wire.AcceptNew {
		p.loop.engine.Receive(now, datagram.Peer, p.arrivalOf(datagram), datagram.Message)
	}
	if result == wire.AcceptNew {
		p.loop.engine.Reconnected(now, datagram.Peer)
	}
}

// acceptsDetours reports whether the ingress program knows the far port of a proof's path. On a flat fabric a proof can
// reach its home port even if the far port is unknown, but the link's labelled packets could not.
func (p *peerIO) acceptsDetours(proof *wire.Proof) bool {
	link, isLink := p.view.FindLink(proof.Link.Receiver, proof.Link.Sender)
	path, isPath := p.view.FindPath(proof.Path.Receiver, proof.Path.Sender)
	if !isLink || !isPath || !p.plane.datapath.Peering(link).Accepts {
		return true // the engine judges such a proof
	}
	return p.plane.datapath.Routed(path) || p.plane.datapath.ConfirmedMAC(path) != bpf.MAC{}
}

// arrivalOf says where a datagram came in. A datagram that came by the port through which the stack routes its link
// counts as having come by the link's home port.
func (p *peerIO) arrivalOf(datagram peer.Datagram) failover.Arrival {
	at := failover.Arrival{Ifindex: datagram.Ifindex, Local: datagram.To, Remote: datagram.From}
	link, found := p.view.FindLink(datagram.To, datagram.From)
	if !found {
		return at
	}
	home := p.ports[p.view.Paths[p.view.Home(link)].Local]
	routedBy := p.plane.datapath.StackRoute(link).Port
	if routedBy != bpf.NoPort && p.ports[routedBy].Index == datagram.Ifindex && home.Receives() {
		at.Ifindex = home.Index
	}
	return at
}
