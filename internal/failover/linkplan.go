package failover

import (
	"cmp"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/linkstate"
)

// helloPatience is how long a switch plan waits for a peer whose daemon may have only just started.
const helloPatience = time.Second

// A linkPlan is one link's part in a SwitchPlan. The paths that the switch would allow are tested, best first.
type linkPlan struct {
	plan   *SwitchPlan
	link   *link
	change hold.Change
	ours   exclusions // once the switch is made

	tested, suspected []*path

	finished bool
	// to is the proven path. A finished plan with neither a path nor obstacles means that the link need not move.
	to        *path
	obstacles []Fault
}

// theirs returns the peer's exclusions as they will be once the peer has made the same switch.
func (lp *linkPlan) theirs() exclusions {
	return slices.DeleteFunc(slices.Clone(lp.link.theirs), func(x exclusion) bool {
		change, named := lp.plan.changes[x.port.config.Address]
		return named && !change.Hold && x.level == lp.plan.level
	})
}

func (lp *linkPlan) level(p *path) level { return max(lp.ours.on(p), lp.theirs().on(p)) }

// allows reports whether the link may be on a path after the switch. An operator's switch may use a port that only a
// group holds, so that no job can block maintenance.
func (lp *linkPlan) allows(p *path) bool {
	if !lp.change.Hold {
		return p == lp.link.home && lp.level(p) == free
	}
	return p.confirmed && lp.level(p) < lp.plan.level
}

func (lp *linkPlan) candidates() []*path {
	l := lp.link
	var paths []*path
	for _, p := range slices.Concat([]*path{l.active}, l.order, l.preferred) {
		if lp.allows(p) && !slices.Contains(paths, p) {
			paths = append(paths, p)
		}
	}
	slices.SortStableFunc(paths, func(a, b *path) int { return cmp.Compare(lp.level(a), lp.level(b)) })
	return paths
}

func (e *Engine) advancePlans(now time.Time, l *link) {
	for _, lp := range slices.Clone(l.linkPlans) {
		p := l.home.peer
		deadline := lp.plan.began.Add(helloPatience)
		switch {
		case l.peerReported && p.can().answerProofs:
			e.tryCandidates(now, lp)
		case now.Before(deadline):
			p.wakeBy(deadline)
		default:
			lp.finish(nil, p.faultOf(PeerDown))
		}
	}
}

// tryCandidates works on the best candidate that has not failed, and finishes the plan on a proof or when none is left.
func (e *Engine) tryCandidates(now time.Time, lp *linkPlan) {
	l, began := lp.link, lp.plan.began
	var obstacles []Fault
	for _, p := range lp.candidates() {
		if p != l.active && l.leavesRuntimeNoPath(p) {
			obstacles = append(obstacles, p.faultOf(NoRDMA))
			continue
		}
		if p.usable() && !l.provenSince(p, began) {
			lp.test(now, p)
		}
		switch {
		case !p.usable() || p.SilentThrough(began) || l.proofFailed(p) || p.monitor.lossy && p != l.active:
			obstacles = append(obstacles, l.whyUnusable(p))
			continue
		case p.is(linkstate.Alive):
			e.refresh(now, l, p, began)
		}
		if l.provenSince(p, began) {
			lp.finish(p)
		}
		return
	}
	if lp.change.Hold {
		obstacles = append(obstacles, e.otherObstacles(lp, obstacles == nil)...)
	}
	lp.finish(nil, obstacles...)
}

// test makes the plan judge a path afresh: earlier failed proofs are forgotten, and a path that seems to fail gets one
// round of probes. Only probes show that a path is dead, but a proof alone shows that a path works.
func (lp *linkPlan) test(now time.Time, p *path) {
	pr := lp.link.proofOf(p)
	if !slices.Contains(lp.tested, p) {
		lp.tested = append(lp.tested, p)
		if pr != nil {
			pr.tries, pr.failures = 0, 0
		}
	}
	seemsToFail := !p.is(linkstate.Alive) || pr != nil && pr.tries > 1
	if seemsToFail && !slices.Contains(lp.suspected, p) {
		lp.suspected = append(lp.suspected, p)
		p.Suspect(now)
	}
}

// otherObstacles names the holds that kept other paths from being candidates. If there are none and a reason is needed,
// the reason is that the port has no backup.
func (e *Engine) otherObstacles(lp *linkPlan, needed bool) (obstacles []Fault) {
	for _, p := range lp.link.preferred {
		usesHeldPort := p.local.config.Address == lp.change.Port || p.remote.config.Address == lp.change.Port
		if p.confirmed && !lp.allows(p) && !usesHeldPort {
			obstacles = append(obstacles, e.heldFault(p, lp.ours, lp.theirs()))
		}
	}
	if obstacles == nil && needed {
		return []Fault{{Cause: NoBackupPort, Detail: lp.change.Label}}
	}
	return obstacles
}

func (lp *linkPlan) finish(to *path, obstacles ...Fault) {
	lp.finished = true
	lp.to = to
	lp.obstacles = obstacles
	lp.plan.unfinished--
	lp.link.linkPlans = slices.DeleteFunc(lp.link.linkPlans, func(other *linkPlan) bool { return other == lp })
}

func (lp *linkPlan) refusal() *Refusal {
	e, home := lp.plan.engine, lp.link.home
	place, _ := e.view.Place(lp.change.Port)
	return &Refusal{
		From: e.placeOf(home, home.local), To: e.placeOf(home, home.remote),
		Change: lp.change, Place: place, Obstacles: lp.obstacles,
	}
}
