package failover

import (
	"time"

	"github.com/nicd/nicd/internal/failover/policy"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/linkstate"
)

const (
	// A peer is unresponsive once it has ignored this many messages for this long. A restart takes less time.
	asksToUnresponsive = 4
	unresponsiveAfter  = 2 * time.Second
	// nicd is gone from an unresponsive peer that sends traffic, but reflects no probe, in this many probe intervals.
	missesToGone = 8
)

// A peer is another node, with the paths and links that lead there.
type peer struct {
	name string
	// weArePrimary says that this node's name sorts first. The primary publishes the standbys and decides on failback.
	weArePrimary bool
	ports        []*port
	paths        []*path
	links        []*link

	due, nextPoll time.Time
	slot          int // in the timer heap

	state       PeerState
	since       time.Time // when the state, or the peer's hello, last changed
	hello       wire.Hello
	keyMismatch bool

	pausedHere, pausedThere bool
	// askedOfPause is when this node last asked the peer for its latest pause or resume.
	askedOfPause time.Time

	heard             time.Time // when the latest message came from the peer's daemon
	missedWithTraffic int
	missedAt          time.Time

	// point places the peer's links among this node's, for policy.Spread.
	point float64
	// known has, for each path, the facts from which the links' preferences were worked out.
	known                []policy.Path
	hinted, hintsChanged bool

	history []pastMove
	session
}

func (p *peer) wakeBy(t time.Time) { p.due = schedule.Earliest(p.due, t) }

// countMissWithTraffic counts the probe intervals in which an unresponsive peer sent traffic and reflected no probe.
func (p *peer) countMissWithTraffic(now time.Time, evidence linkstate.Evidence, interval time.Duration) {
	if evidence.Answered || !p.isUnresponsive() {
		p.missedWithTraffic = 0
	} else if evidence.Heard && now.Sub(p.missedAt) >= interval {
		p.missedWithTraffic++
		p.missedAt = now
	}
}

// Unauthentic tells the engine of a message from a peer's address that the cluster key did not sign. Anyone can send
// such a message, so only the reason shown for a peer that is not heard changes.
func (e *Engine) Unauthentic(now time.Time, id int) {
	if p := e.peers[id]; !p.keyMismatch && p.state != PeerPresent {
		p.keyMismatch = true
		e.events.notePeer(now, EventKeyMismatch, p)
	}
}

// peerUp handles the hello in a state message from a peer that takes part in failover.
func (e *Engine) peerUp(now time.Time, p *peer, hello wire.Hello) {
	if !p.can().reflectProbes {
		for _, path := range p.paths {
			e.settings.Evidence(path.id) // discards stale evidence
			path.Path = linkstate.NewPath(now, e.intervals.probes)
		}
		for _, l := range p.links {
			l.since = now
		}
		p.scheduleUpdate(now) // the reply has the peer's labels
	}
	if p.hello.BootID != hello.BootID && p.hello != (wire.Hello{}) {
		p.forgetPeerings() // a reboot unloads the peer's BPF programs
		for _, l := range p.links {
			l.adoptedStandby = nil
		}
	}
	if p.hello.BootID != hello.BootID {
		// A host that has rebooted may have another firewall, and its ports may be back.
		for _, l := range p.links {
			l.proofs = nil
			e.retry(now, l.home)
		}
	}
	if p.state != PeerPresent || p.hello != hello {
		p.since = now
		e.events.notePeer(now, EventPeerHello, p)
	}
	p.enter(now, PeerPresent)
	p.keyMismatch = false
	p.hello = hello
}

// peerPassive handles a state message from a peer that is only observing, or is leaving.
func (e *Engine) peerPassive(now time.Time, p *peer, state *wire.State) {
	next, event := PeerObserving, EventPeerObserving
	if state.Role == wire.Leaving {
		next, event = PeerLeft, EventPeerLeft
	}
	if p.state != next {
		e.events.notePeer(now, event, p)
	}
	p.enter(now, next)
	p.forgetPeerings()
	p.hello = state.Hello
	p.keyMismatch = false
	p.unanswered = 0
	p.owesState = p.owesState || state.WantsReply
	p.askDue = now.Add(e.intervals.absentHello)
	p.urgent = false
	p.tries = eagerHellos
}

// releaseKeptAddresses marks as released the addresses that a peer's daemon was keeping, once those have expired.
func (e *Engine) releaseKeptAddresses(now time.Time, p *peer) {
	for _, pair := range p.paths {
		if pair.remote.State == linkstate.PortNoAddress {
			pair.remote.State = linkstate.PortReleased
		}
		e.reviewOwnership(now, pair)
	}
}

// checkPeerTimeout notices that a peer's daemon has stopped answering, or that nicd has been removed from it.
func (e *Engine) checkPeerTimeout(now time.Time, p *peer) {
	if !p.isUnresponsive() && p.unanswered >= asksToUnresponsive && now.Sub(p.askedSince) >= unresponsiveAfter {
		p.enter(now, PeerUnresponsive)
	}
	if p.isUnresponsive() && now.Sub(p.since) >= linkstate.KeptAddressLifetime {
		e.releaseKeptAddresses(now, p)
	}
	if p.isUnresponsive() && p.missedWithTraffic >= missesToGone {
		p.enter(now, PeerAbsent)
		e.events.notePeer(now, EventPeerGone, p)
	}
}
