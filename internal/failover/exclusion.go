package failover

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
)

// A Hold keeps a group's links off a port of this node or of a peer. With no group it is firm, and covers all links.
type Hold struct {
	Port  netip.Addr
	Group *cluster.Group
	// Words follow "is held", such as "by operator".
	Words string
}

// A level is how strongly a link is kept off a path. A link takes the lowest that works, so no hold causes an outage.
type level uint8

const (
	free level = iota
	groupHold
	operatorHold
)

func levelOf(group *cluster.Group) level {
	if group == nil {
		return operatorHold
	}
	return groupHold
}

// A exclusion is a hold as it bears on one link. Each end tells the other its own, so both keep off the same paths.
type exclusion struct {
	port  *port
	level level
}

type exclusions []exclusion

func (b exclusions) on(p *path) level {
	highest := free
	for _, exclusion := range b {
		if exclusion.port == p.local || exclusion.port == p.remote {
			highest = max(highest, exclusion.level)
		}
	}
	return highest
}

func (l *link) level(p *path) level { return max(l.ours.on(p), l.theirs.on(p)) }

type holdsByPort map[netip.Addr][]Hold

func byPort(holds []Hold) holdsByPort {
	index := holdsByPort{}
	for _, h := range holds {
		index[h.Port] = append(index[h.Port], h)
	}
	return index
}

// exclusionsFor calls found for each link of a peer, with the bars that some holds put on it.
func (e *Engine) exclusionsFor(p *peer, holds holdsByPort, found func(*link, exclusions)) {
	held := slices.DeleteFunc(slices.Concat(e.ports, p.ports), func(end *port) bool { return holds[end.config.Address] == nil })
	for _, l := range p.links {
		var list exclusions
		for _, end := range held {
			for _, h := range holds[end.config.Address] {
				if b := (exclusion{end, levelOf(h.Group)}); l.coveredBy(h.Group) && !slices.Contains(list, b) {
					list = append(list, b)
				}
			}
		}
		found(l, list)
	}
}

func (l *link) coveredBy(group *cluster.Group) bool {
	return group.Covers(l.home.local.config.Address, l.home.remote.config.Address)
}

// SetHolds replaces this node's holds.
func (e *Engine) SetHolds(now time.Time, holds []Hold) {
	e.holds = byPort(holds)
	e.applyHolds(now)
}

func (e *Engine) applyHolds(now time.Time) {
	for _, p := range e.peers {
		e.exclusionsFor(p, e.holds, func(l *link, list exclusions) {
			if !slices.Equal(list, l.ours) {
				l.ours, l.exclusionsChanged = list, now
				p.scheduleUpdate(now)
				e.wake(now, p)
			}
		})
	}
}

// UnheldOnCable returns a local port that shares another's cable and has links, and that no operator would hold.
func (e *Engine) UnheldOnCable(address netip.Addr, holds []Hold) (other netip.Addr, found bool) {
	at := slices.IndexFunc(e.ports, func(p *port) bool { return p.config.Address == address })
	if at < 0 {
		return other, false
	}
	for _, p := range e.ports {
		isHeld := slices.ContainsFunc(holds, func(h Hold) bool { return h.Port == p.config.Address && h.Group == nil })
		hasLinks := slices.ContainsFunc(p.paths, func(path *path) bool { return path.link.exists() })
		if p.sharesCable(e.ports[at]) && hasLinks && !isHeld {
			return p.config.Address, true
		}
	}
	return other, false
}

// SetPaused stops or restarts automatic moves, at both ends of this node's links.
func (e *Engine) SetPaused(now time.Time, paused bool) {
	if paused == e.paused {
		return
	}
	e.paused = paused
	for _, p := range e.peers {
		p.pausedHere = paused
		p.scheduleUpdate(now)
		e.wake(now, p)
	}
}

func (l *link) paused() bool { return l.home.peer.pausedHere || l.home.peer.pausedThere }

func (b exclusions) toWire() []wire.Exclusion {
	var list []wire.Exclusion
	for _, exclusion := range b {
		list = append(list, wire.Exclusion{Port: exclusion.port.config.Address, ByOperator: exclusion.level == operatorHold})
	}
	return list
}

func (e *Engine) receiveExclusions(now time.Time, l *link, theirs []wire.Exclusion) {
	var list exclusions
	for _, told := range theirs {
		ends := slices.Concat(e.ports, l.home.peer.ports)
		if at := slices.IndexFunc(ends, func(end *port) bool { return end.config.Address == told.Port }); at >= 0 && told.ByOperator {
			list = append(list, exclusion{ends[at], operatorHold})
		} else if at >= 0 {
			list = append(list, exclusion{ends[at], groupHold})
		}
	}
	if !slices.Equal(list, l.theirs) {
		l.theirs, l.exclusionsChanged = list, now
	}
	l.peerReported = true
}

// heldFault names the most firmly held port of a barred path.
func (e *Engine) heldFault(p *path, lists ...exclusions) fault {
	var worst exclusion
	for _, b := range slices.Concat(lists...) {
		if (exclusions{b}).on(p) > worst.level {
			worst = b
		}
	}
	f := fault{api.CodeHeld, e.placeOf(p, worst.port), "is held"}
	for _, h := range e.holds[worst.port.config.Address] {
		if levelOf(h.Group) == worst.level {
			f.condition = "is held " + h.Words
		}
	}
	return f
}

// placeOf gives one of a path's ports as "node/device".
func (e *Engine) placeOf(p *path, end *port) string {
	if end == p.local {
		return e.view.Self.Name + "/" + end.name()
	}
	return p.peer.name + "/" + end.name()
}
