package report

import (
	"fmt"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
)

// Explanation words a peer's links, the paths that each could take, and their latest moves.
func Explanation(e failover.Explanation) api.Explanation {
	worded := api.Explanation{
		Peer: peer(e.Peer), Observing: e.Observing, Links: []api.ExplainedLink{}, Moves: []api.PastMove{},
	}
	for _, l := range e.Links {
		explained := api.ExplainedLink{Link: link(&l.Link)}
		for _, c := range l.Paths {
			explained.Paths = append(explained.Paths, candidate(c, &l.Link))
		}
		worded.Links = append(worded.Links, explained)
	}
	for _, m := range e.Moves {
		worded.Moves = append(worded.Moves, api.PastMove{Move: move(m), Time: m.Time, Reason: whyMoved(m)})
	}
	return worded
}

func whyMoved(m failover.MoveSnapshot) string {
	switch {
	case m.Fault.Cause != failover.NoCause:
		return fmt.Sprintf("%s (%s)", sentence(m.Fault), seenBy[m.SeenBy].words)
	case m.Planned:
		return "ordered"
	case m.ToHome:
		return "back home"
	default:
		return "to agree with the peer"
	}
}

var roles = map[failover.Role]string{
	failover.InUse: "in-use", failover.Standby: "standby", failover.Spare: "spare", failover.Unusable: "unusable",
}

func candidate(c failover.Candidate, l *failover.LinkSnapshot) api.Candidate {
	worded := api.Candidate{
		Device: c.Path.Name.Local, Remote: c.Path.Remote, Role: roles[c.Role], Code: api.CodeOK,
		RTTMS: c.BestRTT.Seconds() * 1000, DelayMS: c.Delay.Seconds() * 1000,
	}
	switch {
	case c.Fault.Cause != failover.NoCause:
		why := whyOffPath(c.Fault, l)
		worded.Code = why.Code
		worded.Reason = why.Reason
	case c.IsHome:
		worded.Reason = "the link's home"
	case c.IsProven:
		worded.Reason = "proven at full size"
	case c.IsActive:
		worded.Reason = "the link was moved here"
	default:
		worded.Reason = "it answers probes, and is proven when its turn comes"
	}
	if c.Rank.Reason != failover.NotRanked {
		worded.Reason = whyRanked(c.Rank) + "; " + worded.Reason
	}
	return worded
}

func whyRanked(r failover.Rank) string {
	switch r.Reason {
	case failover.RankedFirst:
		return "the first choice of a backup"
	case failover.RankedByRDMA:
		return "a last resort, since it has no RDMA"
	case failover.RankedBySpeed:
		return fmt.Sprintf("a last resort, with %v against %v", r.Rate, r.FirstRate)
	case failover.RankedByQueue:
		return "its queue is longer than that of " + Path(r.First)
	case failover.RankedByDelay:
		return "its delay is longer than that of " + Path(r.First)
	case failover.RankedByHint:
		return "a hint, or the spreading of links, puts " + Path(r.First) + " first"
	case failover.RankedByEndsMoved:
		return "it would move both ends"
	case failover.RankedByNUMA:
		return "it is on another NUMA node"
	default:
		return "links are spread over their backups, and this one has " + Path(r.First)
	}
}
