package failover

import (
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
)

// A PeeringUpdate gives the data plane what is now known of a link's far end.
type PeeringUpdate struct {
	Link    cluster.LinkID
	Peering cluster.Peering
}

// A peeringState says how much the peer has reported of a link.
//
//	unheard --- a whole state ---> unlisted --- a whole state with the link ---> listed
//	inherited --------------------------------- a whole state with the link ---> listed
//	any --- the peer reboots, turns passive, is gone or lacks the link ---> unlisted
type peeringState uint8

const (
	// peeringUnheard hands out nothing.
	peeringUnheard peeringState = iota
	// peeringInherited hands out nothing, so that what an earlier daemon learnt of an adopted link stays in force.
	peeringInherited
	// peeringUnlisted hands out whether detours are accepted, and no label.
	peeringUnlisted
	// peeringListed hands out everything. A later state without the link changes nothing: the peer may be restarting.
	peeringListed
)

// A peering is a link's exchange of labels with its peer.
type peering struct {
	state        peeringState
	ours, theirs wire.Decoding
	// proved says that the peer has asked for a proof of the link.
	proved bool

	// last is the value that was last handed out, if sent says that any was.
	last cluster.Peering
	sent bool
}

func (p *peering) forget() {
	p.state = peeringUnlisted
	p.theirs = wire.Decoding{}
	p.proved = false
}

func (p *peer) forgetPeerings() {
	for _, l := range p.links {
		l.peering.forget()
	}
}

// setDecodings works out how this node decodes each link's packets, which its state messages tell the peer.
func (e *Engine) setDecodings(p *peer) {
	users := map[uint8]int{}
	for _, l := range p.links {
		l.peering.ours = wire.Decoding{
			Labels: true, Prefixes: cluster.PrefixDigest(l.home.local.config, l.home.remote.config),
		}
		if e.settings.Labels != nil {
			l.peering.ours.Label = e.settings.Labels[l.id]
		}
		users[l.peering.ours.Label]++
	}
	for _, l := range p.links {
		ours := &l.peering.ours
		ours.Shared = ours.Label != 0 && users[ours.Label] > 1
	}
}

// receiveDecodings takes the peer's labels from a state message. A triggered update has no labels, and is ignored.
func (e *Engine) receiveDecodings(p *peer, state *wire.State) {
	if state.Up == nil {
		return
	}
	for _, l := range p.links {
		if l.home.unknownToPeer || l.peering.state == peeringUnheard {
			l.peering.forget()
		}
	}
	for _, theirs := range state.Links {
		if home := e.findPath(p, theirs.Home); home != nil {
			if home.link.peering.theirs.NoDetour && !theirs.Decoding.NoDetour {
				home.link.repeatProofs()
			}
			home.link.peering.state = peeringListed
			home.link.peering.theirs = theirs.Decoding
		}
	}
}

// awaitsLabel reports whether the peer has yet to say how it wants the link's packets. An observer never waits, since
// peers report no links to an observer.
func (e *Engine) awaitsLabel(l *link) bool {
	return l.exists() && l.peering.state != peeringListed && e.settings.Role == wire.Steering
}

func (e *Engine) wantedPeering(l *link) cluster.Peering {
	if !l.home.peer.can().acceptDetours || l.home.unknownToPeer || e.settings.Role == wire.Observing {
		return cluster.Peering{}
	}
	theirs := l.peering.theirs
	wanted := cluster.Peering{
		Accepts:   true,
		HasProved: l.peering.proved,
		MAC:       l.home.remote.MAC,
		AckDelay:  l.home.peer.hello.AckDelay,
		Decodes:   theirs.Labels,
		Prefixes:  theirs.Prefixes != [4]byte{} && theirs.Prefixes == l.peering.ours.Prefixes,
	}
	if theirs.Label <= cluster.MaxLabel { // a higher label belongs to a later version
		wanted.Label = theirs.Label
		wanted.SharedLabel = theirs.Shared
	}
	return wanted
}

// updatePeering hands out a link's peering if that is known and has changed. Call it before the link's proofs are sent.
func (e *Engine) updatePeering(l *link) {
	if l.peering.state == peeringUnheard || l.peering.state == peeringInherited {
		return
	}
	wanted, last := e.wantedPeering(l), l.peering.last
	if l.peering.sent && wanted == last {
		return
	}
	if wanted.Decodes != last.Decodes || wanted.Label != last.Label || wanted.SharedLabel != last.SharedLabel {
		l.repeatProofs()
	}
	l.peering.last = wanted
	l.peering.sent = true
	e.work.Peerings = append(e.work.Peerings, PeeringUpdate{l.id, wanted})
}

// repeatProofs makes every proof due, for when the link's packets take another form. Passed proofs still count.
func (l *link) repeatProofs() {
	for _, pr := range l.proofs {
		pr.asked = time.Time{}
		pr.tries = 0
		pr.failures = 0
	}
}
