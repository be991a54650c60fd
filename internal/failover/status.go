package failover

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/text"
	"github.com/nicd/nicd/internal/wire"
	"github.com/nicd/nicd/linkstate"
)

// A fault is what is wrong with a path, in words that join up: "b/eth0" "has no carrier".
type fault struct {
	code, culprit, condition string
}

func (f fault) String() string { return f.culprit + " " + f.condition }

func portFault(name string, state linkstate.PortState) fault {
	condition := "is down"
	switch state {
	case linkstate.PortNoCarrier:
		condition = "has no carrier"
	case linkstate.PortAdminDown:
		condition = "is administratively down"
	case linkstate.PortMissing:
		condition = "is missing"
	case linkstate.PortNoAddress:
		condition = "lacks its address"
	case linkstate.PortNotEthernet:
		condition = "is not an Ethernet device"
	case linkstate.PortUp:
		return fault{}
	}
	return fault{state.String(), name, condition}
}

// fault returns the zero fault for a path that is not known to be dead.
func (p *path) fault() fault {
	switch {
	case !p.local.up():
		return portFault(p.local.name(), p.local.State)
	case !p.remote.up():
		f := portFault(p.peer.name+"/"+p.remote.name(), p.remote.State)
		f.code = api.CodePeerPortDown
		return f
	case p.is(linkstate.Dead):
		return fault{api.CodeSilent, p.String(), "is silent"}
	case p.meter.lossy:
		return p.lossFault()
	}
	return fault{}
}

// mtu is the lesser of the two ports'.
func (p *path) mtu() int { return min(p.local.MTU, cmp.Or(p.remote.MTU, p.local.MTU)) }

func (p *path) String() string {
	return fmt.Sprintf("%s to %s/%s", p.local.name(), p.peer.name, p.remote.name())
}

// Status describes the node. Moves are those since the engine was made.
func (e *Engine) Status(now time.Time) api.Status {
	status := api.Status{
		Node: e.view.Self.Name, Version: e.settings.Hello.Version, Moves: e.moves, Paused: e.paused, Observing: e.settings.Role == wire.Observing,
		Peers: make([]api.Peer, 0, len(e.peers)), Links: make([]api.Link, 0, len(e.links)),
		Protected: e.news.exposed == 0 && slices.ContainsFunc(e.links, (*link).exists),
	}
	for _, local := range e.ports {
		status.Ports = append(status.Ports, local.status(e.holds[local.config.Address]))
	}
	for _, p := range e.peers {
		status.Peers = append(status.Peers, p.status())
		status.Peers[len(status.Peers)-1].ConfigDiffers = p.hello.Config != [8]byte{} && p.hello.Config != e.settings.Hello.Config
	}
	for _, l := range e.links {
		if l.home.wired && !l.home.disowned {
			status.Links = append(status.Links, e.linkStatus(now, l))
		}
	}
	if status.Observing {
		disclaim(&status)
	}
	return status
}

// disclaim turns an observer's status from what would be into what is.
func disclaim(status *api.Status) {
	status.Protected, status.Moves = false, 0
	for i := range status.Links {
		link := &status.Links[i]
		if link.OnBackup {
			link.Reason = fmt.Sprintf("would be on %s: %s", link.Via, link.Reason)
		} else if link.Protected {
			link.Code, link.Reason = api.CodeObserving, "would be protected"
		}
		home := slices.IndexFunc(status.Ports, func(p api.Port) bool { return p.Address == link.Local })
		link.Via, link.ViaRemote, link.OnBackup, link.Protected = status.Ports[home].Device, link.Remote, false, false
	}
}

func (p *port) status(holds []Hold) api.Port {
	status := api.Port{
		Device: p.name(), Address: p.config.Address, Rail: p.config.Rail,
		State: api.StateUp, Held: holds != nil, Why: api.Why{Code: api.CodeOK, Since: p.since},
	}
	if f := portFault(p.name(), p.State); !p.up() {
		status.State, status.Code, status.Reason = api.StateDown, f.code, f.String()
	} else if status.Held {
		var words []string
		for _, h := range holds {
			words = append(words, h.Words)
		}
		status.Code, status.Reason = api.CodeHeld, "held "+text.List(words)
	} else if !slices.ContainsFunc(p.paths, func(path *path) bool { return path.wired }) {
		status.Code, status.Reason = api.CodeNoLinks, "no peer has a port on its rail, or answers it"
	}
	return status
}

func (p *peer) status() api.Peer {
	status := api.Peer{Name: p.name, State: api.StateUp, Version: text.Printable(p.hello.Version), Why: api.Why{Code: api.CodeOK, Since: p.since}}
	switch {
	case p.role == wire.Observing:
		status.State, status.Code, status.Reason = api.StateAbsent, api.CodeObserving, "nicd on "+p.name+" is only observing"
	case p.role == wire.Leaving:
		status.State, status.Code, status.Reason = api.StateAbsent, api.CodeLeft, "nicd has left "+p.name
	case !p.present:
		status.State, status.Code, status.Reason = api.StateAbsent, api.CodeNoHello, "no nicd on "+p.name+" has said hello"
	case p.quiet:
		status.State, status.Code, status.Reason = api.StateDown, api.CodePeerQuiet, "nicd on "+p.name+" does not answer"
	}
	if p.keyMismatch {
		status.Code, status.Reason = api.CodeKeyMismatch, p.name+" has another cluster key, or other names for the nodes"
	}
	return status
}

func (e *Engine) linkStatus(now time.Time, l *link) api.Link {
	p := l.home.peer
	status := api.Link{
		Peer: p.name, Local: l.home.local.config.Address, Remote: l.home.remote.config.Address,
		State: api.StateUp, Via: l.via.local.name(), ViaRemote: l.via.remote.config.Address,
		OnBackup: l.via != l.home, Protected: l.protected(), Generation: l.generation, Blame: l.home.blame(),
		Why: api.Why{Code: api.CodeOK, Since: l.since},
	}
	if l.standby != nil {
		status.Standby = l.standby.local.name()
	}
	switch {
	case !p.present:
		status.State, status.Why = api.StateAbsent, p.status().Why
	case l.stranded:
		// The kernel's own routing applies, and it knows only the home path.
		status.State, status.Code, status.Reason = api.StateDown, api.CodeNoPath, l.whyExposed().Reason
		status.Via, status.ViaRemote, status.OnBackup = l.home.local.name(), status.Remote, false
	case l.yielded:
		status.Code, status.Reason = api.CodeHoldYielded, e.heldFault(l.via, l.ours, l.theirs).String()+", but no other path is ready"
		if others := l.obstacles(l.via); len(others) > 0 {
			status.Reason += ": " + text.List(others)
		}
	case status.OnBackup:
		status.Code, status.Reason = e.whyAway(now, l)
		if others := l.obstacles(l.home); !status.Protected && len(others) > 0 {
			status.Reason += "; no further backup: " + text.List(others)
		}
		if p.quiet {
			status.Reason += "; " + p.status().Reason
		}
	case l.via.meter.lossy:
		status.Code, status.Reason = api.CodeLossy, l.via.fault().String()+", and no other path is known to be cleaner"
	case !status.Protected:
		exposure := l.whyExposed()
		status.Code, status.Reason = exposure.Code, exposure.Reason
	}
	if code := l.home.fault().code; status.Blame != "" && (code == api.CodeSilent || code == api.CodeLossy) {
		status.Reason += "; " + blameWords[status.Blame]
	}
	if mtu := l.home.mtu(); l.standby != nil && l.standby != l.home && l.standby.mtu() < mtu && status.Code == api.CodeOK {
		status.Code, status.Reason = api.CodeSmallBackup, fmt.Sprintf("the backup's MTU is %d, not %d: TCP will adapt, but larger datagrams may not", l.standby.mtu(), mtu)
	}
	return status
}

// whyAway explains why a link is not on its home path.
func (e *Engine) whyAway(now time.Time, l *link) (code, reason string) {
	f := l.obstacle(l.home)
	home, wait := l.home.local.name(), l.home.TrustedAt().Sub(now)
	switch {
	case f.code != api.CodeProving:
		return f.code, f.String()
	case l.level(l.home) > free:
		return api.CodeHeld, e.heldFault(l.home, l.ours, l.theirs).String()
	case l.paused():
		return api.CodePaused, l.whyExposed().Reason
	case !e.settings.AutoFailback:
		return api.CodeFailbackOff, home + " works, but failback.auto is off"
	case l.home.is(linkstate.Alive) && wait > 0:
		return api.CodeHoldDown, fmt.Sprintf("%s works again; hold-down ends in %v", home, wait.Truncate(time.Second)+time.Second)
	default:
		return f.code, f.String()
	}
}

// obstacle says what keeps a link off a path, supposing that something does.
func (l *link) obstacle(p *path) fault {
	if f := p.fault(); f != (fault{}) {
		return f
	}
	if l.refuted(p) {
		return fault{api.CodeUnproven, p.String(), "answers probes but drops the link's full-size packets (MTU or firewall?)"}
	}
	return fault{api.CodeProving, p.String(), "awaits its proof"}
}

// obstacles says what is wrong with each path that the link cannot take, except one.
func (l *link) obstacles(except *path) []string {
	var obstacles []string
	for _, p := range l.preferred {
		if p.wired && !p.disowned && p != except && (p.is(linkstate.Dead) || p != l.via && !l.proven(p)) {
			obstacles = append(obstacles, l.obstacle(p).String())
		}
	}
	return distinct(obstacles)
}

// whyExposed explains why a link that exists is not protected.
func (l *link) whyExposed() api.Why {
	obstacles := l.obstacles(nil)
	switch {
	case l.home.peer.pausedHere:
		return api.Why{Code: api.CodePaused, Reason: text.List(append(obstacles, "automatic moves are paused"))}
	case l.home.peer.pausedThere:
		return api.Why{Code: api.CodePaused, Reason: text.List(append(obstacles, "automatic moves are paused on "+l.home.peer.name))}
	case l.stranded:
		return api.Why{Code: api.CodeNoPath, Reason: "no path: " + text.List(obstacles)}
	case l.home.peer.quiet:
		return l.home.peer.status().Why
	case len(obstacles) == 0:
		return api.Why{Code: api.CodeNoBackup, Reason: "no backup: no other port may carry this link"}
	default:
		return api.Why{Code: api.CodeNoBackup, Reason: "no backup: " + text.List(obstacles)}
	}
}

// firstExposure explains one of the links that are not protected.
func (e *Engine) firstExposure() api.Why {
	return e.links[slices.IndexFunc(e.links, func(l *link) bool { return l.exposed })].whyExposed()
}
