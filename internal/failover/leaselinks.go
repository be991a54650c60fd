package failover

import (
	"cmp"
	"slices"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/qos"
)

// A LeaseLinks is the links from one local port to a group, which a lease rides on.
type LeaseLinks struct {
	engine *Engine
	home   *port
	links  []*link
}

// LeaseLinks returns a port's links to a group or, with none, to all.
func (e *Engine) LeaseLinks(home int, group *cluster.Group) *LeaseLinks {
	b := &LeaseLinks{engine: e, home: e.ports[home]}
	for _, p := range b.home.paths {
		if p.link.coveredBy(group) {
			b.links = append(b.links, p.link)
		}
	}
	return b
}

// Capacities returns the local ports. One that is the second address of a device has none, since the first stands for both.
func (e *Engine) Capacities() []qos.Port {
	ports := make([]qos.Port, len(e.ports))
	for _, local := range slices.Backward(e.ports) {
		speed := cmp.Or(local.config.Speed, cluster.Speed(local.Megabits)*cluster.Mbit)
		ports[local.nic] = qos.Port{Device: local.name(), Capacity: qos.Amount{int64(speed), int64(local.config.QueuePairs)}}
	}
	return ports
}

// ByPort counts the links that each port carries. A bundle with no links counts as one at home.
func (b *LeaseLinks) ByPort() []int {
	counts, exist := make([]int, len(b.engine.ports)), false
	for _, l := range b.links {
		if exist = exist || l.exists(); l.exists() && !l.hasNoPath() {
			counts[l.active.local.nic]++
		}
	}
	if !exist && b.home.up() {
		counts[b.home.nic] = 1
	}
	return counts
}

// AtHome reports whether no link is on a backup.
func (b *LeaseLinks) AtHome() bool {
	return !slices.ContainsFunc(b.links, (*link).onBackup)
}

// Move sends the links on one backup port to another, each once its path there is proven. It reports false if any has no sound one.
func (b *LeaseLinks) Move(from, to int) bool {
	if from == b.home.nic || to == b.home.nic {
		return false
	}
	now, errands := b.engine.stepAt, map[*link]*path{}
	for _, l := range b.links {
		if !l.exists() || l.active.local.nic != from {
			continue
		}
		at := slices.IndexFunc(l.order, func(p *path) bool {
			return p.local.nic == to && p.healthy() && !p.Shaky(now) && !l.proofFailed(p) && l.level(p) == free
		})
		if at < 0 || l.paused() || l.plannedMove.path != nil {
			return false
		}
		errands[l] = l.order[at]
	}
	for _, l := range b.links {
		if errands[l] != nil {
			b.engine.planMove(now, now, l, errands[l])
		}
	}
	return true
}
