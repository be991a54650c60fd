package failover

import (
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

const movesRemembered = 16

type pastMove struct {
	move
	at time.Time
}

func (p *peer) remember(now time.Time, m move) {
	p.history = append(p.history[max(len(p.history)+1-movesRemembered, 0):], pastMove{m, now})
}

func (m move) describe() api.Move {
	home := m.link.home
	return api.Move{
		Peer: home.peer.name, Local: home.local.config.Address, Remote: home.remote.config.Address,
		From: m.from.local.name(), To: m.to.local.name(),
	}
}

func (m move) reason() string {
	switch {
	case m.fault != fault{}:
		return fmt.Sprintf("%s (%s)", m.fault, seenByWords[m.seenBy])
	case m.planned:
		return "ordered"
	case m.to == m.link.home:
		return "back home"
	default:
		return "to agree with the peer"
	}
}

// Explain describes a peer's links, the paths that each could take, and their latest moves. The result is false if no
// peer has the name.
func (e *Engine) Explain(now time.Time, name string) (api.Explanation, bool) {
	at := slices.IndexFunc(e.peers, func(p *peer) bool { return p.name == name })
	if at < 0 {
		return api.Explanation{}, false
	}
	p := e.peers[at]
	explanation := api.Explanation{
		Peer: p.status(), Observing: e.settings.Role == wire.Observing,
		Links: []api.ExplainedLink{}, Moves: []api.PastMove{},
	}
	for _, l := range p.links {
		if !l.exists() {
			continue
		}
		explained := api.ExplainedLink{Link: e.linkStatus(now, l)}
		paths := slices.Concat([]*path{l.active}, l.order, l.preferred, p.paths)
		for i, candidate := range paths {
			isSameFamily := candidate.local.config.Address.Is4() == explained.Local.Is4()
			if candidate.confirmed && isSameFamily && slices.Index(paths, candidate) == i {
				explained.Paths = append(explained.Paths, e.candidate(now, l, candidate))
			}
		}
		explanation.Links = append(explanation.Links, explained)
	}
	for _, m := range p.history {
		explanation.Moves = append(explanation.Moves, api.PastMove{Move: m.describe(), Time: m.at, Reason: m.reason()})
	}
	return explanation, true
}

func (l *link) roleOf(p *path) string {
	switch {
	case p == l.active && !l.hasNoPath():
		return "in-use"
	case p == l.standby:
		return "standby"
	case !p.is(linkstate.Alive) || l.proofFailed(p) || !slices.Contains(l.preferred, p):
		return "unusable"
	default:
		return "spare"
	}
}

func (e *Engine) candidate(now time.Time, l *link, p *path) api.Candidate {
	c := api.Candidate{
		Device: p.local.name(), Remote: p.remote.config.Address, Role: l.roleOf(p), Code: api.CodeOK,
		RTTMS: p.monitor.fastest.Seconds() * 1000, DelayMS: p.latestDelay.Seconds() * 1000,
	}
	switch f := l.whyUnusable(p); {
	case f.code != api.CodeProving:
		c.Code, c.Reason = f.code, f.String()
	case !slices.Contains(l.preferred, p):
		c.Code, c.Reason = api.CodeNoBackup, "a port has weight 0"
	case l.level(p) > free:
		c.Code, c.Reason = api.CodeHeld, e.heldFault(p, l.ours, l.theirs).String()
	case p == l.home && p != l.active:
		c.Code, c.Reason = e.whyAway(now, l)
	case p == l.home:
		c.Reason = "the link's home"
	case p.Shaky(now):
		c.Code, c.Reason = api.CodeHoldDown, "it failed lately, so it comes after the others"
	case l.proven(p):
		c.Reason = "proven at full size"
	case p == l.active:
		c.Reason = "the link was moved here"
	default:
		c.Reason = "it answers probes, and is proven when its turn comes"
	}
	if c.Role == "spare" && c.Code == api.CodeOK && p != l.home {
		c.Reason = e.whyRankedLower(l, p) + "; " + c.Reason
	}
	return c
}

// whyRankedLower compares a spare path with the link's first choice of a backup.
func (e *Engine) whyRankedLower(l *link, p *path) string {
	at := slices.IndexFunc(l.order, func(other *path) bool { return other != l.home })
	if at < 0 || l.order[at] == p {
		return "the first choice of a backup"
	}
	first := l.order[at]
	isHinted := len(l.ourHints)+len(l.theirHints)+len(l.home.local.config.Backups)+len(l.home.remote.config.Backups) > 0
	movesBoth := func(p *path) bool { return p.local != l.home.local && p.remote != l.home.remote }
	switch {
	case l.losesRDMA(p) && !l.losesRDMA(first):
		return "a last resort, since it has no RDMA"
	case p.known().IsMuchSlower(first.known().Rate()):
		return fmt.Sprintf("a last resort, with %v against %v", p.known().Rate(), first.known().Rate())
	case p.known().Metric > first.known().Metric && e.settings.Ranking.ByQueue:
		return "its queue is longer than that of " + first.String()
	case p.known().Metric > first.known().Metric:
		return "its delay is longer than that of " + first.String()
	case isHinted:
		return "a hint, or the spreading of links, puts " + first.String() + " first"
	case movesBoth(p) && !movesBoth(first):
		return "it would move both ends"
	case p.known().NUMA != l.home.known().NUMA && first.known().NUMA == l.home.known().NUMA:
		return "it is on another NUMA node"
	default:
		return "links are spread over their backups, and this one has " + first.String()
	}
}
