package failover

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/peer/wire"
)

// A SwitchPlan finds a path for each link that a switch concerns, and proves it afresh. It moves nothing until Perform.
type SwitchPlan struct {
	engine    *Engine
	began     time.Time
	level     level // of the switch's own holds
	changes   map[netip.Addr]hold.Change
	linkPlans []*linkPlan

	unfinished int
	// arrived counts the tryouts that have been seen to settle, from the first, since the engine had made movesSeen.
	arrived, movesSeen int
}

// A PlannedMove is one link's part in a switch.
type PlannedMove struct {
	Link     cluster.LinkID
	From, To cluster.PathID
	// MTU and PrefixMTU are as in api.SwitchMove.
	MTU, PrefixMTU api.MTUDrop
}

// PlanSwitch begins a rehearsal for a group's links or, with no group, for all. After is this node's holds
// once the switch is made. Proofs count if they are from since or later.
func (e *Engine) PlanSwitch(now, since time.Time, intent hold.ChangeSet, group *cluster.Group, after []Hold) *SwitchPlan {
	r := &SwitchPlan{engine: e, began: since, level: levelOf(group), changes: map[netip.Addr]hold.Change{}}
	for _, change := range intent.Changes {
		r.changes[change.Port] = change
	}
	holds := byPort(after)
	for _, p := range e.peers {
		if slices.Contains(intent.Skipped, p.name) || p.isPassive() || e.settings.Role != wire.Steering {
			continue
		}
		e.exclusionsFor(p, holds, func(l *link, ours exclusions) {
			if change, concerned := r.concern(l); concerned && l.home.confirmed && !l.home.unknownToPeer && l.coveredBy(group) {
				t := &linkPlan{plan: r, link: l, change: change, ours: ours}
				r.linkPlans, l.linkPlans = append(r.linkPlans, t), append(l.linkPlans, t)
				e.wake(now, p)
			}
		})
	}
	r.unfinished = len(r.linkPlans)
	return r
}

// concern returns the change that bears on a link: a hold on a port that it has or uses, or else a call home.
func (r *SwitchPlan) concern(l *link) (hold.Change, bool) {
	var homeward hold.Change
	for i, end := range []*port{l.home.local, l.home.remote, l.active.local, l.active.remote} {
		if change, named := r.changes[end.config.Address]; change.Hold {
			return change, true
		} else if named && i < 2 {
			homeward = change
		}
	}
	return homeward, homeward.Port.IsValid()
}

// Finished reports whether every link has a proven path or is known to have none.
func (r *SwitchPlan) Finished() bool { return r.unfinished == 0 }

// End stops the proving. It returns the links that have a path, and a refusal for the first that has none.
func (r *SwitchPlan) End() (legs []PlannedMove, refusal *api.Refusal) {
	for _, t := range r.linkPlans {
		if !t.finished {
			t.finish(nil, fault{api.CodeTimeout, "nicd on " + t.link.home.peer.name, "did not answer in time"})
		}
		if t.to != nil && t.to.removed {
			t.to = nil
			t.obstacles = []fault{{api.CodeMismatch, "its path", "has left the configuration"}}
		}
		if t.link.home.removed {
			t.to = nil
			t.obstacles = nil
		}
		if t.to != nil {
			legs = append(legs, t.link.plannedMoveTo(t.to))
		} else if refusal == nil && t.obstacles != nil {
			refusal = t.refusal()
		}
	}
	return legs, refusal
}

// Reserved returns where the links that must move are now, after End.
func (r *SwitchPlan) Reserved() (reserved []commands.ReservedLink) {
	for _, t := range r.linkPlans {
		if t.to != nil && !t.allows(t.link.active) {
			home, via := t.link.home.ends(), t.link.active.ends()
			reserved = append(reserved, commands.ReservedLink{Local: home.Sender, Remote: home.Receiver, ViaLocal: via.Sender, ViaRemote: via.Receiver})
		}
	}
	return reserved
}

// Apply sends each link to its path, after End and SetHolds.
func (r *SwitchPlan) Apply(now time.Time) {
	r.linkPlans = slices.DeleteFunc(r.linkPlans, func(t *linkPlan) bool { return t.to == nil })
	for _, t := range r.linkPlans {
		if t.allows(t.link.active) {
			t.to = t.link.active // the peer was first
		}
		r.engine.planMove(now, r.began, t.link, t.to)
	}
}

// Settled reports whether both ends of every link are done moving, after Perform.
// A move of the peer's may cross with the switch and take a link off its path. The link is then sent there again.
func (r *SwitchPlan) Settled(now time.Time) bool {
	for {
		for ; r.arrived < len(r.linkPlans); r.arrived++ {
			t := r.linkPlans[r.arrived]
			if t.isOffPlan() {
				r.engine.planMove(now, now, t.link, t.to)
			}
			if !t.link.settled() {
				return false
			}
		}
		if r.movesSeen == r.engine.moves {
			return true
		}
		r.arrived = 0
		r.movesSeen = r.engine.moves
	}
}

// isOffPlan reports whether a link is neither on a path that suits it nor on its way, although its path has no fault.
func (t *linkPlan) isOffPlan() bool {
	l := t.link
	return l.exists() && l.plannedMove.path == nil && !t.allows(l.active) && t.allows(t.to) &&
		l.whyUnusable(t.to).code == api.CodeProving
}

// Err returns a refusal for the first link that is not on a path that suits it, after Perform.
func (r *SwitchPlan) Err() *api.Refusal {
	for i, t := range r.linkPlans {
		switch l := t.link; {
		case i == r.arrived:
			t.obstacles = []fault{{api.CodeTimeout, "nicd on " + l.home.peer.name, "did not follow in time"}}
		case l.plannedMove.path != nil || l.home.removed || t.allows(l.active):
			continue
		case t.level(t.to) > free && !t.allows(t.to):
			t.obstacles = []fault{r.engine.heldFault(t.to, t.ours, t.theirs())}
		default:
			t.obstacles = []fault{r.engine.qualified(l.whyUnusable(t.to))}
		}
		return t.refusal()
	}
	return nil
}
