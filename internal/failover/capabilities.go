package failover

// capabilities are what this node can rely on a peer to do. Probing, proving and steering ask for the capability that
// they need. Only the session with the peer's daemon reads the peer's state.
type capabilities struct {
	// reflectProbes: the peer's paths are probed, and silence on one is a fault.
	reflectProbes bool
	// acceptDetours: the peer takes a link's packets by any port, so its links are steered.
	acceptDetours bool
	// answerProofs: a backup can be proven. Without that, no link to the peer is protected.
	answerProofs bool
	// followMoves: the peer moves its end of a link and says so, so a planned move waits for the peer.
	followMoves bool
}

// can derives the peer's capabilities from its state.
func (p *peer) can() capabilities {
	switch p.state {
	case PeerPresent:
		return capabilities{reflectProbes: true, acceptDetours: true, answerProofs: true, followMoves: true}
	case PeerUnresponsive: // the peer's BPF programs work without a daemon
		return capabilities{reflectProbes: true, acceptDetours: true}
	default:
		return capabilities{}
	}
}
