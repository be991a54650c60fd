package failover

import (
	"net/netip"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
)

// A Hold keeps a group's links off a port of this node or of a peer. A hold with no group is an operator's, and covers
// all links.
type Hold struct {
	Port  netip.Addr
	Group *cluster.Group
	// Words follow "is held", such as "by operator".
	Words string
}

// A level is how strongly a link is kept off a path. A link takes the working path with the lowest level, so no hold
// causes an outage.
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

// An exclusion is a hold as it applies to one link. The two ends exchange their exclusions, so both avoid the same
// paths.
type exclusion struct {
	port  *port
	level level
}

type exclusions []exclusion

// on returns the highest level among the exclusions of a path's two ports.
func (xs exclusions) on(p *path) level {
	highest := free
	for _, x := range xs {
		if x.port == p.local || x.port == p.remote {
			highest = max(highest, x.level)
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

// exclusionsFor calls found for each link of a peer, with the exclusions that the given holds put on the link.
func (e *Engine) exclusionsFor(p *peer, holds holdsByPort, found func(*link, exclusions)) {
	isFree := func(end *port) bool { return holds[end.config.Address] == nil }
	held := slices.DeleteFunc(slices.Concat(e.ports, p.ports), isFree)
	for _, l := range p.links {
		var list exclusions
		for _, end := range held {
			for _, h := range holds[end.config.Address] {
				if x := (exclusion{end, levelOf(h.Group)}); l.coveredBy(h.Group) && !slices.Contains(list, x) {
					list = append(list, x)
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
				l.ours = list
				l.exclusionsChanged = now
				p.scheduleUpdate(now)
				e.wake(now, p)
			}
		})
	}
}

// UnheldOnCable returns a local port that is on the same cable as the port with a given address, has links, and has no
// operator's hold among the given holds.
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
	e.disagreesOnPause = nil
	for _, p := range e.peers {
		p.pausedHere = paused
		p.scheduleUpdate(now)
		e.wake(now, p)
	}
}

// DisagreesOnPause names a peer that has said that it is paused while this node is not, or the reverse. It returns ""
// if there is none. Such peers are named in turn, because one of the first release cannot say why it disagrees.
func (e *Engine) DisagreesOnPause() string {
	if e.disagreesOnPause == nil {
		return ""
	}
	return e.disagreesOnPause.name
}

// ForgetDisagreement ends the named peer's turn, and clears DisagreesOnPause until the next message that disagrees.
func (e *Engine) ForgetDisagreement(now time.Time) {
	if p := e.disagreesOnPause; p != nil {
		p.askedOfPause = now
	}
	e.disagreesOnPause = nil
}

func (e *Engine) receivePause(p *peer, paused bool) {
	p.pausedThere = paused
	switch named := e.disagreesOnPause; {
	case paused == e.paused && named == p:
		e.disagreesOnPause = nil
	case paused != e.paused && (named == nil || p.askedOfPause.Before(named.askedOfPause)):
		e.disagreesOnPause = p
	}
}

func (l *link) paused() bool { return l.home.peer.pausedHere || l.home.peer.pausedThere }

func (xs exclusions) toWire() []wire.Exclusion {
	var list []wire.Exclusion
	for _, x := range xs {
		byOperator := x.level == operatorHold
		list = append(list, wire.Exclusion{Port: x.port.config.Address, ByOperator: byOperator})
	}
	return list
}

func (e *Engine) receiveExclusions(now time.Time, l *link, theirs []wire.Exclusion) {
	var list exclusions
	for _, reported := range theirs {
		ends := slices.Concat(e.ports, l.home.peer.ports)
		at := slices.IndexFunc(ends, func(end *port) bool { return end.config.Address == reported.Port })
		if at >= 0 && reported.ByOperator {
			list = append(list, exclusion{ends[at], operatorHold})
		} else if at >= 0 {
			list = append(list, exclusion{ends[at], groupHold})
		}
	}
	if !slices.Equal(list, l.theirs) {
		l.theirs = list
		l.exclusionsChanged = now
	}
	l.peerReported = true
}

// heldFault names the port with the strongest hold on an excluded path.
func (e *Engine) heldFault(p *path, lists ...exclusions) Fault {
	var worst exclusion
	for _, x := range slices.Concat(lists...) {
		if (exclusions{x}).on(p) > worst.level {
			worst = x
		}
	}
	f := Fault{Cause: Held, Port: e.placeOf(p, worst.port)}
	for _, h := range e.holds[worst.port.config.Address] {
		if levelOf(h.Group) == worst.level {
			f.Detail = h.Words
		}
	}
	return f
}

// placeOf names one of a path's ports, with its node.
func (e *Engine) placeOf(p *path, end *port) PortName {
	if end == p.local {
		return PortName{e.view.Self.Name, end.name()}
	}
	return PortName{p.peer.name, end.name()}
}
