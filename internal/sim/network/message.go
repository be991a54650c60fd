package network

import (
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/linkstate"
)

// sendMessage carries a message to the peer's daemon. A proof has its link's addresses, and any other message has its
// path's.
func (n *Node) sendMessage(message failover.Message) {
	by, run := n.paths[message.Path], n.runs
	addressed, isProof := by, message.Message.Proof != nil
	if isProof {
		addressed = n.link(message.Link).home
	}
	by.transmit(Frame{Kind: Message, IsDetour: addressed != by, IsLarge: isProof}, func(far *path) {
		receiver, now := far.local.Node, n.network.now
		if receiver.Engine == nil {
			return
		}
		peer := receiver.View.Paths[far.id].Peer
		at := failover.Arrival{
			Ifindex: far.local.Index, Local: addressed.remote.Address, Remote: addressed.local.Address,
		}
		if home := addressed.farEnd(); home != nil && home.link.takesDetours() {
			at.Ifindex = home.local.Index
		}
		receiver.Engine.Receive(now, peer, at, message.Message)
		if receiver.met[n] < run {
			receiver.met[n] = run
			receiver.Engine.Reconnected(now, peer)
		}
		receiver.finishInput()
	})
}

// takesDetours reports whether the ingress program hands the link's detoured packets to the home port's device.
func (l *link) takesDetours() bool {
	return l.peering.Accepts && l.home.local.State != linkstate.PortAdminDown
}
