package failover

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
)

// A fault is what is wrong with a path. Subject and condition form a sentence, such as "b/eth0" "has no carrier".
type fault struct {
	code, subject, condition string
}

func (f fault) String() string { return f.subject + " " + f.condition }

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
	case linkstate.PortReleased:
		condition = "has given up its address"
	case linkstate.PortNotEthernet:
		condition = "is not an Ethernet device"
	case linkstate.PortUp:
		return fault{}
	}
	return fault{state.String(), name, condition}
}

// fault returns what is wrong with the path, or the zero fault if nothing is known to be.
func (p *path) fault() fault {
	switch {
	case !p.local.up():
		return portFault(p.local.name(), p.local.State)
	case !p.remote.up():
		f := portFault(p.peer.name+"/"+p.remote.name(), p.remote.State)
		f.code = api.CodePeerPortDown
		return f
	case p.is(linkstate.Dead) && p.local.Routes(p.remote.config.Address) && p.lacksRoute:
		return fault{api.CodeSilent, p.String(), "has no route"}
	case p.is(linkstate.Dead):
		return fault{api.CodeSilent, p.String(), "is silent"}
	case p.monitor.lossy:
		return p.lossFault()
	}
	return fault{}
}

func (l *link) banFault() fault {
	if ban := l.home.local.detourBan; ban != "" {
		return fault{api.CodeUnproven, l.home.local.name(), ban}
	}
	return fault{api.CodeUnproven, l.home.String(), "may take no detour: see the status of " + l.home.peer.name}
}

func noRDMAFault(p *path) fault { return fault{api.CodeNoRDMABackup, p.String(), "has no RDMA"} }

func (p *path) String() string {
	return fmt.Sprintf("%s to %s/%s", p.local.name(), p.peer.name, p.remote.name())
}

// whyAway explains why a link is not on its home path.
func (e *Engine) whyAway(now time.Time, l *link) (code, reason string) {
	f := l.whyUnusable(l.home)
	home, wait := l.home.local.name(), l.home.TrustedAt().Sub(now)
	switch {
	case f.code != api.CodeProving:
		return f.code, f.String()
	case l.level(l.home) > free:
		return api.CodeHeld, e.heldFault(l.home, l.ours, l.theirs).String()
	case l.paused():
		return api.CodePaused, l.whyUnprotected().Reason
	case !e.settings.AutoFailback:
		return api.CodeFailbackOff, home + " works, but failback.auto is off"
	case l.home.is(linkstate.Alive) && wait > 0:
		roundedUp := wait.Truncate(time.Second) + time.Second
		return api.CodeHoldDown, fmt.Sprintf("%s works again; hold-down ends in %v", home, roundedUp)
	default:
		return f.code, f.String()
	}
}

// whyUnusable says what keeps a link off a path. If nothing is wrong with the path, the code is CodeProving.
func (l *link) whyUnusable(p *path) fault {
	if f := p.fault(); f != (fault{}) {
		return f
	}
	if l.isBannedFrom(p) {
		return l.banFault()
	}
	if l.proofFailed(p) {
		const condition = "answers probes but drops the link's full-size packets (MTU or firewall?)"
		return fault{api.CodeUnproven, p.String(), condition}
	}
	return fault{api.CodeProving, p.String(), "awaits its proof"}
}

// obstacles says what is wrong with each path that the link cannot take, other than except. On a flat fabric, only the
// fewPaths most preferred are listed.
func (l *link) obstacles(except *path) []string {
	var obstacles []string
	for _, p := range l.preferred {
		if len(obstacles) == fewPaths {
			break
		}
		isUnusable := p.is(linkstate.Dead) || l.isBannedFrom(p) || p != l.active && !l.proven(p)
		if p.confirmed && !p.unknownToPeer && p != except && isUnusable {
			obstacles = append(obstacles, l.whyUnusable(p).String())
		}
	}
	return distinct(obstacles)
}

// whyUnprotected explains why a link that exists is not protected.
func (l *link) whyUnprotected() api.Why {
	obstacles := l.obstacles(nil)
	switch {
	case l.home.peer.pausedHere:
		return api.Why{Code: api.CodePaused, Reason: text.List(append(obstacles, "automatic moves are paused"))}
	case l.home.peer.pausedThere:
		obstacles = append(obstacles, "automatic moves are paused on "+l.home.peer.name)
		return api.Why{Code: api.CodePaused, Reason: text.List(obstacles)}
	case l.hasNoPath():
		return api.Why{Code: api.CodeNoPath, Reason: "no path: " + text.List(obstacles)}
	case l.home.peer.isUnresponsive():
		return l.home.peer.status().Why
	case l.standby != nil && l.leavesRuntimeNoPath(l.standby):
		f := noRDMAFault(l.standby)
		return api.Why{Code: f.code, Reason: "no backup for its runtime: " + f.String()}
	case l.sharedCable() != "":
		return api.Why{Code: api.CodeNoBackup, Reason: "no backup: " + l.sharedCable()}
	case len(obstacles) == 0:
		return api.Why{Code: api.CodeNoBackup, Reason: "no backup: no other port may carry this link"}
	default:
		return api.Why{Code: api.CodeNoBackup, Reason: "no backup: " + text.List(obstacles)}
	}
}

// sharedCable describes an end of the link whose ports all share the active path's cable, or returns "".
func (l *link) sharedCable() string {
	describe := func(prefix string, end func(*path) *port) string {
		other := l.otherPort(end)
		if other == nil || !other.sharesCable(end(l.active)) {
			return ""
		}
		return fmt.Sprintf("%s%s (%s) and %s%s (%s) share one cable",
			prefix, end(l.active).name(), end(l.active).config.Address, prefix, other.name(), other.config.Address)
	}
	return cmp.Or(describe("", localEnd), describe(l.home.peer.name+"/", remoteEnd))
}

// firstUnprotected explains one of the links that are not protected.
func (e *Engine) firstUnprotected() api.Why {
	return e.links[slices.IndexFunc(e.links, func(l *link) bool { return l.unprotected })].whyUnprotected()
}
