package failover

import (
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/policy"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/linkstate"
)

const (
	// A daemon is quiet once it has ignored this many messages for this long, which a restart does not reach.
	asksToUnresponsive = 4
	unresponsiveAfter  = 2 * time.Second
	// nicd is gone from a quiet peer whose traffic is heard in this many probe intervals while no probe is answered.
	missesToGone = 8
)

type peer struct {
	name string
	// weArePrimary: the peer has the higher name, so this node publishes their links' standbys.
	weArePrimary bool
	ports        []*port
	paths        []*path
	links        []*link

	due, nextPoll time.Time
	slot          int // in the agenda

	state       peerState
	since       time.Time // when the state, or the peer's hello, last changed
	hello       wire.Hello
	keyMismatch bool

	pausedHere, pausedThere bool

	heard             time.Time // from its daemon
	missedWithTraffic int
	missedAt          time.Time

	// point places its links among this node's, and known is what their preferences were worked out from.
	point                float64
	known                []policy.Path
	hinted, hintsChanged bool

	history []pastMove
	session
}

func (p *peer) wakeBy(t time.Time) { p.due = schedule.Earliest(p.due, t) }

func (p *peer) countMissWithTraffic(now time.Time, evidence linkstate.Evidence, interval time.Duration) {
	if evidence.Answered || !p.isUnresponsive() {
		p.missedWithTraffic = 0
	} else if evidence.Heard && now.Sub(p.missedAt) >= interval {
		p.missedWithTraffic, p.missedAt = p.missedWithTraffic+1, now
	}
}

// Unauthentic reports a message from a peer's address that the cluster key did not sign.
// Anyone can send one, so it changes nothing but the reason given for a peer that is not heard.
func (e *Engine) Unauthentic(now time.Time, id int) {
	if p := e.peers[id]; !p.keyMismatch && p.state != peerPresent {
		p.keyMismatch = true
		e.events.notePeer(now, api.EventKeyMismatch, p)
	}
}

func (e *Engine) peerUp(now time.Time, p *peer, hello wire.Hello) {
	if !p.isPresent() {
		for _, path := range p.paths {
			e.settings.Evidence(path.id) // stale
			path.Path = linkstate.NewPath(now, e.intervals.probes)
		}
		for _, l := range p.links {
			l.since = now
		}
		p.scheduleUpdate(now) // the reply has the peer's labels
	}
	if p.hello.BootID != hello.BootID && p.hello != (wire.Hello{}) {
		p.forgetPeerings() // its programs went with the reboot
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
	if p.state != peerPresent || p.hello != hello {
		p.since = now
		e.events.notePeer(now, api.EventPeerHello, p)
	}
	p.enter(now, peerPresent)
	p.keyMismatch = false
	p.hello = hello
}

// releaseKeptAddresses lets go of the addresses that a peer's daemon was keeping alive, and that have expired since.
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
		p.enter(now, peerUnresponsive)
	}
	if p.isUnresponsive() && now.Sub(p.since) >= linkstate.KeptAddressLifetime {
		e.releaseKeptAddresses(now, p)
	}
	if p.isUnresponsive() && p.missedWithTraffic >= missesToGone {
		p.enter(now, peerAbsent)
		e.events.notePeer(now, api.EventPeerGone, p)
	}
}
