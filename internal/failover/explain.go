package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// An Explanation is a copy of a peer's links, the paths that each could take, and their latest moves.
type Explanation struct {
	Peer      PeerSnapshot
	Observing bool
	Links     []ExplainedLink
	Moves     []MoveSnapshot
}

// An ExplainedLink is a link and its candidate paths, in order of preference.
type ExplainedLink struct {
	Link  LinkSnapshot
	Paths []Candidate
}

// A Candidate is a path that a link may take.
type Candidate struct {
	Path           PathSnapshot
	Role           Role
	BestRTT, Delay time.Duration
	// Fault is what counts against the path, or zero.
	Fault                      Fault
	IsHome, IsActive, IsProven bool
	// Rank is zero unless the path is a spare backup without a fault.
	Rank Rank
}

// A Role is what a path is to a link.
type Role uint8

// The roles.
const (
	InUse Role = iota
	Standby
	Spare
	Unusable
)

// A Rank compares a spare path with the link's first choice of a backup.
type Rank struct {
	Reason RankReason
	First  PathName
	// Rate and FirstRate are the speeds of the two paths.
	Rate, FirstRate cluster.Speed
}

// A RankReason says why a spare path has its place in a link's order.
type RankReason uint8

// The reasons for a rank.
const (
	NotRanked RankReason = iota
	RankedFirst
	RankedByRDMA
	RankedBySpeed
	RankedByQueue
	RankedByDelay
	RankedByHint
	RankedByEndsMoved
	RankedByNUMA
	RankedBySpreading
)

// Explain copies what is known of a peer's links. The result is false if no peer has the name.
func (e *Engine) Explain(now time.Time, name string) (Explanation, bool) {
	at := slices.IndexFunc(e.peers, func(p *peer) bool { return p.name == name })
	if at < 0 {
		return Explanation{}, false
	}
	p := e.peers[at]
	explanation := Explanation{Peer: e.snapshotPeer(p), Observing: e.settings.Role == wire.Observing}
	for _, l := range p.links {
		if !l.exists() {
			continue
		}
		explained := ExplainedLink{Link: e.snapshotLink(now, l, new(faultStore))}
		paths := slices.Concat([]*path{l.active}, l.order, l.preferred, p.paths)
		for i, candidate := range paths {
			isSameFamily := candidate.local.config.Address.Is4() == l.home.local.config.Address.Is4()
			if candidate.confirmed && isSameFamily && slices.Index(paths, candidate) == i {
				explained.Paths = append(explained.Paths, e.candidate(now, l, candidate))
			}
		}
		explanation.Links = append(explanation.Links, explained)
	}
	for _, m := range p.history {
		explanation.Moves = append(explanation.Moves, m.snapshot(m.at))
	}
	return explanation, true
}

func (l *link) roleOf(p *path) Role {
	switch {
	case p == l.active && !l.hasNoPath():
		return InUse
	case p == l.standby:
		return Standby
	case !p.is(linkstate.Alive) || l.proofFailed(p) || !slices.Contains(l.preferred, p):
		return Unusable
	default:
		return Spare
	}
}

func (e *Engine) candidate(now time.Time, l *link, p *path) Candidate {
	c := Candidate{
		Path: p.snapshot(), Role: l.roleOf(p), BestRTT: p.monitor.fastest, Delay: p.latestDelay,
		IsHome: p == l.home, IsActive: p == l.active, IsProven: l.proven(p),
	}
	switch f := l.whyUnusable(p); {
	case f.Cause != Proving:
		c.Fault = f
	case !slices.Contains(l.preferred, p):
		c.Fault = Fault{Cause: ZeroWeight}
	case l.level(p) > free:
		c.Fault = e.heldFault(p, l.ours, l.theirs)
	case c.IsHome && !c.IsActive:
		c.Fault = e.whyAway(now, l)
	case c.IsHome:
	case p.InHoldDown(now):
		c.Fault = Fault{Cause: FailedLately}
	case c.Role == Spare:
		c.Rank = e.rankOf(l, p)
	}
	return c
}

func (e *Engine) rankOf(l *link, p *path) Rank {
	at := slices.IndexFunc(l.order, func(other *path) bool { return other != l.home })
	if at < 0 || l.order[at] == p {
		return Rank{Reason: RankedFirst}
	}
	first := l.order[at]
	return Rank{
		Reason: e.whyRankedLower(l, p, first), First: first.name(),
		Rate: p.known().Rate(), FirstRate: first.known().Rate(),
	}
}

func (e *Engine) whyRankedLower(l *link, p, first *path) RankReason {
	isHinted := len(l.ourHints)+len(l.theirHints)+len(l.home.local.config.Backups)+len(l.home.remote.config.Backups) > 0
	movesBoth := func(p *path) bool { return p.local != l.home.local && p.remote != l.home.remote }
	switch {
	case l.losesRDMA(p) && !l.losesRDMA(first):
		return RankedByRDMA
	case p.known().IsMuchSlower(first.known().Rate()):
		return RankedBySpeed
	case p.known().Metric > first.known().Metric && e.settings.Ranking.ByQueue:
		return RankedByQueue
	case p.known().Metric > first.known().Metric:
		return RankedByDelay
	case isHinted:
		return RankedByHint
	case movesBoth(p) && !movesBoth(first):
		return RankedByEndsMoved
	case p.known().NUMA != l.home.known().NUMA && first.known().NUMA == l.home.known().NUMA:
		return RankedByNUMA
	default:
		return RankedBySpreading
	}
}
