package failover

import (
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
)

// linksInPart bounds the time for which AddPeers keeps the engine from its work.
const linksInPart = 32

// Status describes the node. The count of moves starts with the engine.
func (e *Engine) Status(now time.Time) api.Status {
	status := e.BeginStatus()
	for isComplete := false; !isComplete; {
		isComplete = e.AddPeers(now, &status)
	}
	return status
}

// BeginStatus returns a status that lacks its peers and links.
func (e *Engine) BeginStatus() api.Status {
	status := api.Status{
		Node: e.view.Self.Name, Version: e.settings.Hello.Version, Config: fmt.Sprintf("%x", e.settings.Hello.Config),
		Moves: e.moves, Paused: e.paused, Observing: e.settings.Role == wire.Observing,
		Peers: []api.Peer{}, Links: []api.Link{},
		Protected: e.events.unprotected == 0 && slices.ContainsFunc(e.links, (*link).exists),
	}
	for _, local := range e.ports {
		status.Ports = append(status.Ports, local.status(e.holds[local.config.Address]))
	}
	if status.Observing {
		status.Protected = false
		status.Moves = 0
	}
	return status
}

// AddPeers adds the next few peers and their links to a status, and reports whether the status is complete. The engine
// may do any work but Reconfigure between calls.
func (e *Engine) AddPeers(now time.Time, status *api.Status) (isComplete bool) {
	for links := 0; len(status.Peers) < len(e.peers) && links < linksInPart; {
		p := e.peers[len(status.Peers)]
		described := p.status()
		described.ConfigDiffers = p.hello.Config != [8]byte{} && p.hello.Config != e.settings.Hello.Config
		status.Peers = append(status.Peers, described)
		links += len(p.links)
		for _, l := range p.links {
			if !l.home.confirmed || l.home.unlisted {
				continue
			}
			link := e.linkStatus(now, l)
			if status.Observing {
				l.markObserved(&link)
			}
			status.Protected = status.Protected && !l.unprotected
			status.Links = append(status.Links, link)
		}
	}
	return len(status.Peers) == len(e.peers)
}

// markObserved rewrites a link's status for a node that only observes: the link is really at home and unprotected, and
// the reason says what nicd would have done.
func (l *link) markObserved(status *api.Link) {
	if status.OnBackup {
		status.Reason = fmt.Sprintf("would be on %s: %s", status.Via, status.Reason)
	} else if status.Protected {
		status.Code = api.CodeObserving
		status.Reason = "would be protected"
	}
	status.Via = l.home.local.name()
	status.ViaRemote = status.Remote
	status.OnBackup = false
	status.Protected = false
}

func (p *port) status(holds []Hold) api.Port {
	status := api.Port{
		Device: p.name(), Address: p.config.Address, Rail: p.config.Rail,
		State: api.StateUp, Held: holds != nil, Why: api.Why{Code: api.CodeOK, Since: p.since},
		Paths: p.countPaths(), Probes: p.probes,
	}
	if f := portFault(p.name(), p.State); !p.up() {
		status.State = api.StateDown
		status.Code, status.Reason = f.code, f.String()
		if p.hasLostItsSwitch() {
			status.Blame = api.BlameFabric
		}
	} else if status.Held {
		var words []string
		for _, h := range holds {
			words = append(words, h.Words)
		}
		status.Code, status.Reason = api.CodeHeld, "held "+text.List(words)
	} else if !slices.ContainsFunc(p.paths, func(path *path) bool { return path.confirmed }) {
		status.Code, status.Reason = api.CodeNoLinks, "no peer has a port on its rail, or answers it"
	}
	return status
}

// countPaths counts a local port's paths by verdict. Paths without a verdict, or to an absent peer, are left out.
func (p *port) countPaths() (count api.Paths) {
	for _, path := range p.paths {
		switch {
		case !path.confirmed || path.unknownToPeer || !path.peer.isPresent():
		case path.is(linkstate.Dead):
			count.Dead++
		case path.monitor.lossy:
			count.Lossy++
		case path.is(linkstate.Alive):
			count.Alive++
		}
	}
	return count
}

func (p *peer) status() api.Peer {
	status := api.Peer{Name: p.name, State: api.StateAbsent, Version: text.Printable(p.hello.Version)}
	status.Since = p.since
	switch p.state {
	case peerAbsent:
		status.Code, status.Reason = api.CodeNoHello, "no nicd on "+p.name+" has said hello"
	case peerObserving:
		status.Code, status.Reason = api.CodeObserving, "nicd on "+p.name+" is only observing"
	case peerLeft:
		status.Code, status.Reason = api.CodeLeft, "nicd has left "+p.name
	case peerPresent:
		status.State, status.Code = api.StateUp, api.CodeOK
	case peerUnresponsive:
		status.State = api.StateDown
		status.Code, status.Reason = api.CodePeerQuiet, "nicd on "+p.name+" does not answer"
	}
	if p.keyMismatch {
		status.Code = api.CodeKeyMismatch
		status.Reason = p.name + " has another cluster key, or other names for the nodes"
	}
	return status
}

func (e *Engine) linkStatus(now time.Time, l *link) api.Link {
	p := l.home.peer
	status := api.Link{
		Peer: p.name, Local: l.home.local.config.Address, Remote: l.home.remote.config.Address,
		State: api.StateUp, Via: l.active.local.name(), ViaRemote: l.active.remote.config.Address,
		OnBackup: l.onBackup(), Protected: l.protected(), Generation: l.generation, Blame: l.home.locateFault(),
		Why: api.Why{Code: api.CodeOK, Since: l.since},
	}
	if l.standby != nil {
		status.Standby = l.standby.local.name()
	}
	switch {
	case !p.isPresent():
		status.State = api.StateAbsent
		status.Why = p.status().Why
	case l.home.unknownToPeer:
		released := l.home.fault()
		status.State = api.StateAbsent
		status.Code = released.code
		status.Reason = released.String()
	case l.hasNoPath():
		status.State = api.StateDown
		status.Code, status.Reason = api.CodeNoPath, l.whyUnprotected().Reason
		// The kernel's own routing applies, which knows only the home path.
		status.Via = l.home.local.name()
		status.ViaRemote = status.Remote
		status.OnBackup = false
	case l.condition == linkYielded:
		status.Code = api.CodeHoldYielded
		status.Reason = e.heldFault(l.active, l.ours, l.theirs).String() + ", but no other path is ready"
		if others := l.obstacles(l.active); len(others) > 0 {
			status.Reason += ": " + text.List(others)
		}
	case status.OnBackup:
		status.Code, status.Reason = e.whyAway(now, l)
		if others := l.obstacles(l.home); !status.Protected && len(others) > 0 {
			status.Reason += "; no further backup: " + text.List(others)
		}
		if p.isUnresponsive() {
			status.Reason += "; " + p.status().Reason
		}
	case l.active.monitor.lossy:
		status.Code = api.CodeLossy
		status.Reason = l.active.fault().String() + ", and no other path is known to be cleaner"
	case !status.Protected:
		why := l.whyUnprotected()
		status.Code, status.Reason = why.Code, why.Reason
	}
	l.addRemarks(&status)
	return status
}

// addRemarks adds to a link's status where its fault lies, and any shortcoming of its backup.
func (l *link) addRemarks(status *api.Link) {
	if code := l.home.fault().code; status.Blame != "" && (code == api.CodeSilent || code == api.CodeLossy) {
		status.Reason += "; " + blameWords[status.Blame]
	}
	if status.Blame == api.BlameFabric && !l.home.local.up() {
		status.Reason += "; nor has the peer's port"
	}
	if status.OnBackup && l.losesRDMA(l.active) {
		status.Reason += "; this backup has no RDMA, so no queue pair can use it"
	}
	if l.standby == nil || l.standby == l.home || status.Code != api.CodeOK {
		return
	}
	if l.losesRDMA(l.standby) {
		status.Code = api.CodeNoRDMABackup
		status.Reason = "the backup has no RDMA: TCP and UDP would move, but no queue pair could"
		return
	}
	// Encapsulation alone does not make a backup small, since no setting of a port would mend that.
	if mtu := l.home.mtu(); l.standby.mtu() < mtu {
		status.Code = api.CodeSmallBackup
		status.Reason = fmt.Sprintf("the backup's MTU is %d, not %d: TCP will adapt, but larger datagrams may not",
			l.mtu(l.standby), mtu)
	}
}
