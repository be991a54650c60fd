package failover

import (
	"cmp"
	"slices"

	"github.com/nicd/nicd/internal/cluster"
)

// LeaseLinks are the links that carry one lease: those from one local port to a group.
type LeaseLinks struct {
	engine *Engine
	home   *port
	links  []*link
}

// LeaseLinks returns a port's links to a group or, with a nil group, all of the port's links.
func (e *Engine) LeaseLinks(home int, group *cluster.Group) *LeaseLinks {
	ll := &LeaseLinks{engine: e, home: e.ports[home]}
	for _, p := range ll.home.paths {
		if p.link.coveredBy(group) {
			ll.links = append(ll.links, p.link)
		}
	}
	return ll
}

// A Capacity is what a local device can carry.
type Capacity struct {
	Device     string
	Speed      cluster.Speed
	QueuePairs int64
}

// Capacities returns the capacity of each local port. Where a device has several addresses, the first port stands for
// the device and the others have no capacity.
func (e *Engine) Capacities() []Capacity {
	ports := make([]Capacity, len(e.ports))
	for _, local := range slices.Backward(e.ports) {
		speed := cmp.Or(local.config.Speed, cluster.Speed(local.Megabits)*cluster.Mbit)
		ports[local.nic] = Capacity{Device: local.name(), Speed: speed, QueuePairs: int64(local.config.QueuePairs)}
	}
	return ports
}

// ByPort counts the links that each port carries. A lease with no links counts as one link on its home port.
func (ll *LeaseLinks) ByPort() []int {
	counts := make([]int, len(ll.engine.ports))
	exist := false
	for _, l := range ll.links {
		exist = exist || l.exists()
		if l.exists() && !l.hasNoPath() {
			counts[l.active.local.nic]++
		}
	}
	if !exist && ll.home.up() {
		counts[ll.home.nic] = 1
	}
	return counts
}

// AtHome reports whether no link is on a backup.
func (ll *LeaseLinks) AtHome() bool {
	return !slices.ContainsFunc(ll.links, (*link).onBackup)
}

// Move sends the links on one backup port to another, each once its new path is proven. If any link cannot go, Move
// moves none and reports false.
func (ll *LeaseLinks) Move(from, to int) bool {
	if from == ll.home.nic || to == ll.home.nic {
		return false
	}
	now := ll.engine.stepAt
	targets := map[*link]*path{}
	for _, l := range ll.links {
		if !l.exists() || l.active.local.nic != from {
			continue
		}
		at := slices.IndexFunc(l.order, func(p *path) bool {
			return p.local.nic == to && p.healthy() && !p.InHoldDown(now) && !l.proofFailed(p) && l.level(p) == free
		})
		if at < 0 || l.paused() || l.plannedMove.path != nil {
			return false
		}
		targets[l] = l.order[at]
	}
	for _, l := range ll.links {
		if targets[l] != nil {
			ll.engine.planMove(now, now, l, targets[l])
		}
	}
	return true
}
