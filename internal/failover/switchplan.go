package failover

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/peer/wire"
)

// A SwitchPlan finds a path for each link that a switch concerns, and proves the path afresh. No link moves until
// Apply.
type SwitchPlan struct {
	engine    *Engine
	began     time.Time
	level     level // of the switch's own holds
	changes   map[netip.Addr]hold.Change
	linkPlans []*linkPlan

	unfinished int
	// arrived counts the leading linkPlans that have been seen to settle since the engine's count of moves was
	// movesSeen.
	arrived, movesSeen int
}

// A PlannedMove is one link's part in a switch.
type PlannedMove struct {
	Link     cluster.LinkID
	From, To cluster.PathID
	MTU      MTUDrop
}

// A Refusal says why one link cannot take part in a switch.
type Refusal struct {
	// From and To are the link's home ports.
	From, To PortName
	// Change is the part of the switch that concerns the link, and Place is where the change's port is.
	Change hold.Change
	Place  cluster.Place
	// Obstacles is never empty.
	Obstacles []Fault
}

// PlanSwitch begins a plan for a group's links or, with a nil group, for all links. The plan counts only the proofs
// that pass at proofsSince or later. holdsAfter lists this node's holds once the switch is made.
func (e *Engine) PlanSwitch(
	now, proofsSince time.Time, changeSet hold.ChangeSet, group *cluster.Group, holdsAfter []Hold,
) *SwitchPlan {
	sp := &SwitchPlan{engine: e, began: proofsSince, level: levelOf(group), changes: map[netip.Addr]hold.Change{}}
	for _, change := range changeSet.Changes {
		sp.changes[change.Port] = change
	}
	holds := byPort(holdsAfter)
	for _, p := range e.peers {
		if slices.Contains(changeSet.Skipped, p.name) || p.isPassive() || e.settings.Role != wire.Steering {
			continue
		}
		e.exclusionsFor(p, holds, func(l *link, ours exclusions) {
			change, isConcerned := sp.concern(l)
			if isConcerned && l.home.confirmed && !l.home.unknownToPeer && l.coveredBy(group) {
				lp := &linkPlan{plan: sp, link: l, change: change, ours: ours}
				sp.linkPlans = append(sp.linkPlans, lp)
				l.linkPlans = append(l.linkPlans, lp)
				e.wake(now, p)
			}
		})
	}
	sp.unfinished = len(sp.linkPlans)
	return sp
}

// concern returns the change that applies to a link: a hold on a port of its home or active path, or else the release
// of a port of its home path.
func (sp *SwitchPlan) concern(l *link) (hold.Change, bool) {
	var homeward hold.Change
	for i, end := range []*port{l.home.local, l.home.remote, l.active.local, l.active.remote} {
		change, named := sp.changes[end.config.Address]
		if change.Hold {
			return change, true
		}
		if isHomePort := i < 2; named && isHomePort {
			homeward = change
		}
	}
	return homeward, homeward.Port.IsValid()
}

// Finished reports whether every link has a proven path or is known to have none.
func (sp *SwitchPlan) Finished() bool { return sp.unfinished == 0 }

// End stops the proving. It returns the moves of the links that have a path, and a refusal for the first link that has
// none.
func (sp *SwitchPlan) End() (moves []PlannedMove, refusal *Refusal) {
	for _, lp := range sp.linkPlans {
		if !lp.finished {
			lp.finish(nil, lp.link.home.peer.faultOf(PlanTimedOut))
		}
		if lp.to != nil && lp.to.removed {
			lp.to = nil
			lp.obstacles = []Fault{{Cause: PathRemoved}}
		}
		if lp.link.home.removed {
			lp.to = nil
			lp.obstacles = nil
		}
		if lp.to != nil {
			moves = append(moves, lp.link.plannedMoveTo(lp.to))
		} else if refusal == nil && lp.obstacles != nil {
			refusal = lp.refusal()
		}
	}
	return moves, refusal
}

// Reserved returns the present paths of the links that must move, for a rollback to restore. Call it after End.
func (sp *SwitchPlan) Reserved() (reserved []commands.ReservedLink) {
	for _, lp := range sp.linkPlans {
		if lp.to != nil && !lp.allows(lp.link.active) {
			home, via := lp.link.home.ends(), lp.link.active.ends()
			reserved = append(reserved, commands.ReservedLink{
				Local: home.Sender, Remote: home.Receiver,
				ViaLocal: via.Sender, ViaRemote: via.Receiver,
			})
		}
	}
	return reserved
}

// Apply sends each link to its planned path. Call it after End and SetHolds.
func (sp *SwitchPlan) Apply(now time.Time) {
	sp.linkPlans = slices.DeleteFunc(sp.linkPlans, func(lp *linkPlan) bool { return lp.to == nil })
	for _, lp := range sp.linkPlans {
		if lp.allows(lp.link.active) {
			lp.to = lp.link.active // the peer has moved the link already
		}
		sp.engine.planMove(now, sp.began, lp.link, lp.to)
	}
}

// Settle sends links to their planned paths again after Apply, and reports whether both ends of every link have
// finished moving. A move by the peer may cross with the switch and take a link off its planned path.
func (sp *SwitchPlan) Settle(now time.Time) bool {
	for {
		for ; sp.arrived < len(sp.linkPlans); sp.arrived++ {
			lp := sp.linkPlans[sp.arrived]
			if lp.isOffPlan() {
				sp.engine.planMove(now, now, lp.link, lp.to)
			}
			if !lp.link.settled() {
				return false
			}
		}
		if sp.movesSeen == sp.engine.moves {
			return true
		}
		sp.arrived = 0
		sp.movesSeen = sp.engine.moves
	}
}

// isOffPlan reports whether a link is neither on an allowed path nor on its way to one, although its planned path has
// no fault.
func (lp *linkPlan) isOffPlan() bool {
	l := lp.link
	if !l.exists() || l.plannedMove.path != nil || lp.allows(l.active) {
		return false
	}
	return lp.allows(lp.to) && l.whyUnusable(lp.to).Cause == Proving
}

// Err returns, after Apply, a refusal for the first link that is not on an allowed path, or nil.
func (sp *SwitchPlan) Err() *Refusal {
	for i, lp := range sp.linkPlans {
		switch l := lp.link; {
		case i == sp.arrived:
			lp.obstacles = []Fault{l.home.peer.faultOf(FollowTimedOut)}
		case l.plannedMove.path != nil || l.home.removed || lp.allows(l.active):
			continue
		case lp.level(lp.to) > free && !lp.allows(lp.to):
			lp.obstacles = []Fault{sp.engine.heldFault(lp.to, lp.ours, lp.theirs())}
		default:
			lp.obstacles = []Fault{l.whyUnusable(lp.to)}
		}
		return lp.refusal()
	}
	return nil
}
