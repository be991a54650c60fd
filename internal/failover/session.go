package failover

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/linkstate"
)

const (
	firstUpdateWait = 2 * time.Millisecond
	firstHelloWait  = 100 * time.Millisecond
	// An absent peer gets eagerHellos hellos on every path, and later hellos on one path at a time.
	eagerHellos = 4
	// fewPaths is the most paths of one peer that are tried at once, for a message or for one link's proofs.
	fewPaths = 16
)

// A session keeps a peer up to date. Every message holds this node's whole state for that peer, so nothing is queued:
// the state is repeated until the peer's reply agrees.
type session struct {
	// askDue is when to send a state that wants a reply, or Forever while the peer is up to date. A routine hello is
	// then due at helloDue.
	askDue, helloDue time.Time
	repeatSlot       time.Time
	// unannounced are the links that a fault has moved, and that await their triggered update.
	unannounced []*link
	// urgent says that traffic depends on a change that the peer has yet to confirm.
	urgent bool
	tries  int // since that change, or since the last reply
	// pathTurn rotates the choice of one path for a message, and disjointTurn the choice of a set of paths.
	pathTurn, disjointTurn int

	unanswered int
	askedSince time.Time

	owesState bool
	replies   []Message
}

// triggerUpdate sends the state at once, and repeats it fast. An absent peer gets no fast repeats, since none of its
// links is steered.
func (p *peer) triggerUpdate(now time.Time) {
	p.scheduleUpdate(now)
	p.urgent = p.isPresent()
	p.repeatSlot = time.Time{}
}

// scheduleUpdate sends the state at once, for a change that no packet depends on. The repeats are slow, since fast
// ones would only add to a busy peer's backlog.
func (s *session) scheduleUpdate(now time.Time) {
	s.askDue = now
	s.tries = 0
}

func (s *session) helloBy(t time.Time) { s.askDue = schedule.Earliest(s.askDue, t) }

// sendTriggeredUpdate tells a peer of the links that a fault has just moved. The message is as short as can be, and
// takes the new path of the first link. The whole state follows.
func (e *Engine) sendTriggeredUpdate(now time.Time, p *peer) {
	if len(p.unannounced) == 0 {
		return
	}
	update := e.briefState()
	for _, l := range p.unannounced {
		update.Links = append(update.Links, l.toWire())
	}
	e.enqueue(now, Message{Path: p.unannounced[0].active.id, Message: wire.Message{State: update}})
	p.unannounced = p.unannounced[:0]
}

// sendUpdates sends what is owed to a peer, and what is due.
func (e *Engine) sendUpdates(now time.Time, p *peer) {
	e.sendTriggeredUpdate(now, p)
	ask := e.mayAskPeer(now, p)
	if ask || p.owesState {
		message := wire.Message{State: e.stateFor(p, ask)}
		for _, path := range p.sendPaths() {
			e.enqueue(now, Message{Path: path.id, Message: message})
		}
	}
	if ask {
		e.noteAsked(now, p)
	}
	e.enqueue(now, p.replies...)
	p.owesState = false
	p.replies = nil
	if p.askDue.After(now) {
		p.wakeBy(p.askDue)
	}
}

// mayAskPeer reports whether a state that wants a reply is due, and the budget allows it.
func (e *Engine) mayAskPeer(now time.Time, p *peer) bool {
	switch {
	case now.Before(cmp.Or(p.askDue, p.helloDue)):
		return false
	case p.tries == 0:
		return true
	case p.urgent || !p.isPresent() && p.tries < eagerHellos: // the repeat takes many paths
		return e.mayRepeat(now, p, &p.repeatSlot, min(len(p.paths), fewPaths))
	default:
		return e.mayRepeat(now, p, &p.repeatSlot, 1)
	}
}

func (e *Engine) noteAsked(now time.Time, p *peer) {
	switch {
	case !p.isPresent():
		p.askDue = now.Add(backoff(firstHelloWait, p.tries, e.intervals.absentHello))
	case p.urgent:
		p.askDue = now.Add(backoff(firstUpdateWait, p.tries, e.intervals.hello))
	default:
		p.askDue = now.Add(backoff(firstHelloWait, p.tries, e.intervals.hello))
	}
	if p.unanswered == 0 {
		p.askedSince = now
	}
	p.tries++
	p.unanswered++
}

// sendPaths picks the paths for a message: normally one that is known to work, and a different one each time. If none
// is known to work, a first try takes any one. An unanswered urgent update takes all that might work.
func (p *peer) sendPaths() []*path {
	var usable, working []*path
	for _, path := range p.paths {
		if !path.usable() {
			continue
		}
		usable = append(usable, path)
		// A path that a link has just failed over to is in doubt, but counts as working until a probe misses.
		if _, misses := path.Doubt(); p.can().reflectProbes && path.is(linkstate.Alive) && misses == 0 {
			working = append(working, path)
		}
	}
	if p.state == PeerAbsent && p.tries >= eagerHellos {
		working = usable
	} else if p.tries > 0 && p.urgent {
		return p.disjointPaths(usable)
	}
	if len(working) == 0 && (p.tries > 0 || len(usable) == 0 || p.owesState) {
		return p.disjointPaths(usable)
	} else if len(working) == 0 {
		working = usable
	}
	p.pathTurn++
	return working[p.pathTurn%len(working):][:1]
}

// disjointPaths reduces the many paths of a flat fabric to a set that uses each port once, and to a different set the
// next time. Paths that are thought to work come first. An absent peer keeps all paths, since nothing is known of them.
func (p *peer) disjointPaths(paths []*path) (disjoint []*path) {
	if len(paths) <= fewPaths || !p.isPresent() {
		return paths
	}
	first := p.disjointTurn % len(paths)
	p.disjointTurn++
	paths = slices.Concat(paths[first:], paths[:first])
	only := func(test func(*path) bool) []*path {
		return slices.DeleteFunc(slices.Clone(paths), func(path *path) bool { return !test(path) })
	}
	isConfirmed := func(path *path) bool { return path.confirmed }
	for _, next := range slices.Concat(only((*path).stable), only(isConfirmed), paths) {
		sharesPort := func(taken *path) bool { return taken.local == next.local || taken.remote == next.remote }
		if !slices.ContainsFunc(disjoint, sharesPort) {
			disjoint = append(disjoint, next)
		}
	}
	return disjoint
}

// briefState returns a state without links and without the ports that are up. The peer concludes nothing from such a
// state about which ports exist.
func (e *Engine) briefState() *wire.State {
	state := &wire.State{Hello: e.settings.Hello, Paused: e.paused, Role: e.settings.Role}
	for _, local := range e.ports {
		if !local.up() {
			state.Down = append(state.Down, wire.DownPort{Address: local.config.Address, State: local.State})
		}
	}
	return state
}

func (e *Engine) stateFor(p *peer, wantsReply bool) *wire.State {
	state := e.briefState()
	state.WantsReply = wantsReply
	state.Up = make([]wire.UpPort, 0, len(e.ports))
	state.Links = make([]wire.Link, 0, len(p.links))
	for _, local := range e.ports {
		if local.up() {
			state.Up = append(state.Up, e.upPort(local))
		}
	}
	// A peer that predates labels does not know PortReleased either, but does release a port that is not listed.
	if !slices.ContainsFunc(p.links, func(l *link) bool { return l.peering.theirs.Labels }) {
		isReleased := func(port wire.DownPort) bool { return port.State == linkstate.PortReleased }
		state.Down = slices.DeleteFunc(state.Down, isReleased)
	}
	if p.hello.Config != e.settings.Hello.Config {
		for _, remote := range p.ports {
			state.Known = append(state.Known, remote.config.Address)
		}
	}
	for _, l := range p.links {
		if l.exists() {
			report := l.toWire()
			report.Decoding = l.peering.ours
			report.Decoding.NoDetour = l.home.local.detourBan != ""
			state.Links = append(state.Links, report)
		}
	}
	return state
}

func (e *Engine) upPort(local *port) wire.UpPort {
	return wire.UpPort{
		Address:  local.config.Address,
		MTU:      uint16(min(local.MTU, math.MaxUint16)),
		Healthy:  uint16(min(local.healthyPaths, math.MaxUint16)),
		Megabits: uint32(local.Megabits),
		NUMA:     uint8(local.NUMA),
		Queue:    local.queue.Grade,
		MAC:      local.MAC,
		Cable:    uint8(1 + slices.IndexFunc(e.ports, local.sharesCable)),
		RDMA:     local.rdma,
	}
}

func (l *link) toWire() wire.Link {
	report := wire.Link{
		Home:       l.home.ends(),
		Via:        l.active.ends(),
		Generation: l.generation,
		Failed:     l.movedFor == deadPath,
		Lossy:      l.movedFor == lossyPath,
		Exclusions: l.ours.toWire(),
		Hints:      l.ourHints,
	}
	if l.home.peer.weArePrimary {
		report.Standbys = make([]wire.Ends, len(l.published))
		for i, standby := range l.published {
			report.Standbys[i] = standby.ends()
		}
	}
	return report
}
