package failover

import (
	"cmp"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/linkstate"
)

const (
	firstUpdateWait = 2 * time.Millisecond
	firstHelloWait  = 100 * time.Millisecond
	// After this many hellos on every path, an absent peer gets them on one at a time.
	eagerHellos = 4
	// No more of a peer's paths than this are tried all at once, for a message or for one link's proofs.
	fewPaths = 16
)

// A session keeps a peer up to date. Every message holds this node's whole state
// for that peer, so it is repeated until the peer's reply agrees, and nothing is queued.
type session struct {
	// askDue is Forever while the peer knows all. A routine hello is then due at helloDue.
	askDue, helloDue time.Time
	repeatSlot       time.Time
	// unannounced are the links that the peer has had no notice of.
	unannounced []*link
	// urgent: the peer has not shown that it knows the latest change.
	urgent bool
	tries  int // since that change, or since the last reply
	// turn picks a path, and spans a set of them.
	turn, spans int

	unanswered int
	askedSince time.Time

	owesState bool
	replies   []Message
}

// triggerUpdate is urgent only for a peer that is present, as no link to any other is steered.
func (p *peer) triggerUpdate(now time.Time) {
	p.scheduleUpdate(now)
	p.urgent = p.isPresent()
	p.repeatSlot = time.Time{}
}

// scheduleUpdate is triggerUpdate for news that no packet depends on. Repeating it as fast would only add to a busy peer's backlog.
func (c *session) scheduleUpdate(now time.Time) { c.askDue, c.tries = now, 0 }

func (c *session) helloBy(t time.Time) { c.askDue = schedule.Earliest(c.askDue, t) }

// sendTriggeredUpdate tells a peer of the links that have just fled, as briefly as can be, and by a path that one of them fled to.
// The whole state follows.
func (e *Engine) sendTriggeredUpdate(now time.Time, p *peer) {
	if len(p.unannounced) == 0 {
		return
	}
	notice := e.briefState()
	for _, l := range p.unannounced {
		notice.Links = append(notice.Links, l.toWire())
	}
	e.enqueue(now, Message{Path: p.unannounced[0].active.id, Message: wire.Message{State: notice}})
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
	p.owesState, p.replies = false, nil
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

// sendPaths picks the paths for a message: one that is known to work, a different one each time.
// Where none is, a first try takes any. News that has gone unanswered takes all that might work.
func (p *peer) sendPaths() []*path {
	var usable, sound []*path
	for _, path := range p.paths {
		if !path.usable() {
			continue
		}
		usable = append(usable, path)
		// A path that a link has just fled to is in doubt only until its first probe misses.
		if _, misses := path.Doubt(); p.isPresent() && path.is(linkstate.Alive) && misses == 0 {
			sound = append(sound, path)
		}
	}
	if p.state == peerAbsent && p.tries >= eagerHellos {
		sound = usable
	} else if p.tries > 0 && p.urgent {
		return p.disjointPaths(usable)
	}
	if len(sound) == 0 && (p.tries > 0 || len(usable) == 0 || p.owesState) {
		return p.disjointPaths(usable)
	} else if len(sound) == 0 {
		sound = usable
	}
	p.turn++
	return sound[p.turn%len(sound):][:1]
}

// disjointPaths thins out the many paths of a flat fabric to some that use each port once, and to others the next time.
// Those that are thought to work come first. Of an absent peer's nothing is known.
func (p *peer) disjointPaths(paths []*path) (span []*path) {
	if len(paths) <= fewPaths || !p.isPresent() {
		return paths
	}
	first := p.spans % len(paths)
	p.spans++
	paths = slices.Concat(paths[first:], paths[:first])
	those := func(test func(*path) bool) []*path {
		return slices.DeleteFunc(slices.Clone(paths), func(path *path) bool { return !test(path) })
	}
	for _, next := range slices.Concat(those((*path).stable), those(func(path *path) bool { return path.confirmed }), paths) {
		if !slices.ContainsFunc(span, func(taken *path) bool { return taken.local == next.local || taken.remote == next.remote }) {
			span = append(span, next)
		}
	}
	return span
}

// briefState lists no port that is up, which the peer takes as no news of what ports there are.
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
	state.WantsReply, state.Up, state.Links = wantsReply, make([]wire.UpPort, 0, len(e.ports)), make([]wire.Link, 0, len(p.links))
	for _, local := range e.ports {
		if local.up() {
			state.Up = append(state.Up, wire.UpPort{
				Address: local.config.Address, MTU: uint16(min(local.MTU, 1<<16-1)), Healthy: uint16(min(local.healthyPaths, 1<<16-1)),
				Megabits: uint32(local.Megabits), NUMA: uint8(local.NUMA), Queue: local.queue.Grade, MAC: local.MAC,
				Cable: uint8(1 + slices.IndexFunc(e.ports, local.sharesCable)), RDMA: local.rdma,
			})
		}
	}
	// A peer that knows no labels knows no released port either, but lets go of one that is not listed.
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
			told := l.toWire()
			told.Decoding = l.peering.ours
			told.Decoding.NoDetour = l.home.local.detourBan != ""
			state.Links = append(state.Links, told)
		}
	}
	return state
}

func (l *link) toWire() wire.Link {
	told := wire.Link{
		Home:       l.home.ends(),
		Via:        l.active.ends(),
		Generation: l.generation,
		Failed:     l.movedFor == deadPath,
		Lossy:      l.movedFor == lossyPath,
		Exclusions: l.ours.toWire(),
		Hints:      l.ourHints,
	}
	if l.home.peer.weArePrimary {
		told.Standbys = make([]wire.Ends, len(l.published))
		for i, standby := range l.published {
			told.Standbys[i] = standby.ends()
		}
	}
	return told
}
