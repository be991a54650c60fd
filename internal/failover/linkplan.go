package failover

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/support/text"
	"github.com/nicd/nicd/linkstate"
)

// A peer whose daemon has only just started gets this long to say hello.
const helloPatience = time.Second

// A linkPlan is one link's part in a rehearsal. It tests the paths that would suit the link, best first.
type linkPlan struct {
	plan   *SwitchPlan
	link   *link
	change hold.Change
	ours   exclusions // once the switch is made

	tested, suspected []*path

	finished bool
	// With neither a path nor obstacles, the link has no need to move.
	to        *path
	obstacles []fault
}

// theirs supposes that the peer makes the same switch.
func (t *linkPlan) theirs() exclusions {
	return slices.DeleteFunc(slices.Clone(t.link.theirs), func(b exclusion) bool {
		change, named := t.plan.changes[b.port.config.Address]
		return named && !change.Hold && b.level == t.plan.level
	})
}

func (t *linkPlan) level(p *path) level { return max(t.ours.on(p), t.theirs().on(p)) }

// allows lets an operator's switch use a port that only a group holds, so that no job can block maintenance.
func (t *linkPlan) allows(p *path) bool {
	if !t.change.Hold {
		return p == t.link.home && t.level(p) == free
	}
	return p.confirmed && t.level(p) < t.plan.level
}

func (t *linkPlan) candidates() []*path {
	l := t.link
	var paths []*path
	for _, p := range slices.Concat([]*path{l.active}, l.order, l.preferred) {
		if t.allows(p) && !slices.Contains(paths, p) {
			paths = append(paths, p)
		}
	}
	slices.SortStableFunc(paths, func(a, b *path) int { return cmp.Compare(t.level(a), t.level(b)) })
	return paths
}

func (e *Engine) advancePlans(now time.Time, l *link) {
	for _, t := range slices.Clone(l.linkPlans) {
		p, patience := l.home.peer, t.plan.began.Add(helloPatience)
		switch {
		case l.peerReported && !p.isUnresponsive():
			e.try(now, t)
		case now.Before(patience):
			p.wakeBy(patience)
		default:
			t.finish(nil, fault{api.CodeNodeDown, "nicd on " + p.name, "does not answer"})
		}
	}
}

func (e *Engine) try(now time.Time, t *linkPlan) {
	l, began := t.link, t.plan.began
	var obstacles []fault
	for _, p := range t.candidates() {
		if p != l.active && l.leavesRuntimeNoPath(p) {
			obstacles = append(obstacles, e.qualified(noRDMAFault(p)))
			continue
		}
		if p.usable() && !l.provenSince(p, began) {
			t.test(now, p)
		}
		switch {
		case !p.usable() || p.SilentThrough(began) || l.proofFailed(p) || p.monitor.lossy && p != l.active:
			obstacles = append(obstacles, e.qualified(l.whyUnusable(p)))
			continue
		case p.is(linkstate.Alive):
			e.refresh(now, l, p, began)
		}
		if l.provenSince(p, began) {
			t.finish(p)
		}
		return
	}
	if t.change.Hold {
		obstacles = append(obstacles, e.otherObstacles(t, obstacles == nil)...)
	}
	t.finish(nil, obstacles...)
}

// test forgets what was known against a path. It takes probes to show that it is dead, but a proof alone shows that it works.
func (t *linkPlan) test(now time.Time, p *path) {
	pr := t.link.proofOf(p)
	if !slices.Contains(t.tested, p) {
		if t.tested = append(t.tested, p); pr != nil {
			pr.tries, pr.failures = 0, 0
		}
	}
	if (!p.is(linkstate.Alive) || pr != nil && pr.tries > 1) && !slices.Contains(t.suspected, p) {
		t.suspected = append(t.suspected, p)
		p.Suspect(now)
	}
}

// otherObstacles explains the paths that were no candidates.
func (e *Engine) otherObstacles(t *linkPlan, needed bool) (obstacles []fault) {
	for _, p := range t.link.preferred {
		if p.confirmed && !t.allows(p) && p.local.config.Address != t.change.Port && p.remote.config.Address != t.change.Port {
			obstacles = append(obstacles, e.heldFault(p, t.ours, t.theirs()))
		}
	}
	if obstacles == nil && needed {
		return []fault{{api.CodeNoBackup, t.change.Label, "has no backup port"}}
	}
	return obstacles
}

// qualified puts this node's name before its port's, for a reader on another node.
func (e *Engine) qualified(f fault) fault {
	if f.code != api.CodePeerPortDown {
		f.subject = e.view.Self.Name + "/" + f.subject
	}
	return f
}

func (t *linkPlan) finish(to *path, obstacles ...fault) {
	t.finished, t.to, t.obstacles = true, to, obstacles
	t.plan.unfinished--
	t.link.linkPlans = slices.DeleteFunc(t.link.linkPlans, func(other *linkPlan) bool { return other == t })
}

func (t *linkPlan) refusal() *api.Refusal {
	e, home := t.plan.engine, t.link.home
	var causes []string
	for _, f := range t.obstacles {
		causes = append(causes, f.String())
	}
	direction := "back to"
	if t.change.Hold {
		direction = "off"
	}
	place, _ := e.view.Place(t.change.Port)
	return &api.Refusal{
		Code: t.obstacles[0].code, Port: place.String(),
		Message: fmt.Sprintf("the link from %s to %s cannot move %s %s: %s",
			e.placeOf(home, home.local), e.placeOf(home, home.remote), direction, t.change.Label, text.List(distinct(causes))),
	}
}
