package failover

import (
	"time"

	"github.com/nicd/nicd/linkstate"
)

// A PeerState says whether a peer's daemon takes part in failover. Only peer.enter changes the state.
//
//	             hello, or adoption               no reply for 2 s
//	+--------+ ---------------------> +---------+ ---------------> +--------------+
//	| absent |                        | present |                  | unresponsive |
//	+--------+ <--------------------- +---------+ <--------------- +--------------+
//	    ^       confirms our goodbye       ^           hello              |
//	    |                                  | hello                        |
//	    |                         +-----------------+                     |
//	    |    any --- says so ---> | observing, left |                     |
//	    |                         +-----------------+                     |
//	    +-- confirms our goodbye, or has traffic but reflects no probe ---+
//
// A hello is any state message from a daemon that steers. A node that only observes also counts another observer's.
type PeerState uint8

const (
	// PeerAbsent means that no daemon is known there. The peer's traffic is left to the kernel.
	PeerAbsent PeerState = iota
	// PeerObserving means that the daemon runs but does not steer. It gets replies, and otherwise counts as
	// absent.
	PeerObserving
	// PeerLeft means that the daemon has said goodbye. It gets replies, and otherwise counts as absent.
	PeerLeft
	// PeerPresent means that the daemon answers, and the peer's links are steered.
	PeerPresent
	// PeerUnresponsive means that the daemon has stopped answering. The links are still steered, since the
	// peer's kernel reflects probes and accepts detours without a daemon.
	PeerUnresponsive
)

// isPresent reports whether this node has a session with the peer's daemon, whether or not the daemon answers.
func (p *peer) isPresent() bool { return p.state == PeerPresent || p.state == PeerUnresponsive }

func (p *peer) isUnresponsive() bool { return p.state == PeerUnresponsive }

// isPassive reports whether the peer's daemon has said that it does not steer.
func (p *peer) isPassive() bool { return p.state == PeerObserving || p.state == PeerLeft }

// enter changes the peer's state, and does what the change entails.
func (p *peer) enter(now time.Time, next PeerState) {
	if next == p.state {
		return
	}
	wasSteered := p.can().acceptDetours
	p.state = next
	p.since = now
	switch {
	case next == PeerUnresponsive:
		p.assumePortsUp()
	case wasSteered && !p.can().acceptDetours:
		p.resetLinks(now)
	}
}

// assumePortsUp leaves the peer's ports for probes to judge, since no daemon will report that one has come back.
func (p *peer) assumePortsUp() {
	for _, remote := range p.ports {
		if remote.State != linkstate.PortNoAddress && !remote.isReleased() {
			remote.State = linkstate.PortUp
		}
	}
}

// resetLinks returns the peer's links to their home paths, and forgets what the peer's daemon said of them.
func (p *peer) resetLinks(now time.Time) {
	p.pausedThere = false
	p.hintsChanged = p.hinted
	p.forgetPeerings()
	for _, l := range p.links {
		*l = link{home: l.home, active: l.home, since: now, persistent: l.persistent}
	}
}
