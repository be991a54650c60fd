package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/schedule"
	"github.com/nicd/nicd/internal/wire"
	"github.com/nicd/nicd/linkstate"
)

const (
	firstNoticeWait = 2 * time.Millisecond
	firstHelloWait  = 100 * time.Millisecond
	// After this many hellos on every path, an absent peer gets them on one at a time.
	eagerHellos = 4
)

// A conversation keeps a peer up to date. Every message holds this node's whole state
// for that peer, so it is repeated until the peer's reply agrees, and nothing is queued.
type conversation struct {
	askDue time.Time
	// urgent: the peer has not shown that it knows the latest change.
	urgent bool
	tries  int // since that change, or since the last reply
	turn   int // picks the path

	unanswered int
	askedSince time.Time

	owesState bool
	replies   []Letter
}

func (c *conversation) tellSoon(now time.Time) { c.askDue, c.urgent, c.tries = now, true, 0 }

// mention is tellSoon for news that no packet depends on. Repeating it as fast would only add to a busy peer's backlog.
func (c *conversation) mention(now time.Time) { c.askDue, c.tries = now, 0 }

func (c *conversation) helloBy(t time.Time) { c.askDue = schedule.Earliest(c.askDue, t) }

// Reconnected reports that a peer's daemon is a new one, which has dropped whatever was sent before.
func (e *Engine) Reconnected(now time.Time, id int) {
	e.peers[id].tellSoon(now)
	e.wake(now, e.peers[id])
}

// Receive takes a fresh, authentic message that came in by the given device.
func (e *Engine) Receive(now time.Time, id, ifindex int, message wire.Message) {
	p := e.peers[id]
	p.heard = now
	if message.State != nil {
		e.receiveState(now, p, message.State)
	}
	if message.Proof != nil {
		e.receiveProof(now, p, ifindex, message.Proof)
	}
	e.wake(now, p)
}

func (e *Engine) receiveState(now time.Time, p *peer, state *wire.State) {
	e.receivePorts(now, p, state)
	e.disown(now, p, state)
	switch {
	case state.Role == wire.Leaving || state.Role == wire.Observing && e.settings.Role != wire.Observing:
		e.standAside(now, p, state)
		return
	case e.settings.Role == wire.Leaving:
		if len(state.Links) == 0 { // it has heard the goodbye
			p.becomeAbsent(now)
		}
		return
	}
	e.greet(now, p, state.Hello)
	p.pausedThere = state.Paused
	for _, theirs := range state.Links {
		if e.settings.Role == wire.Steering {
			e.reconcile(now, p, theirs)
		}
	}
	for _, l := range p.links {
		if e.settings.Role == wire.Observing { // the peer will never speak of its links
			l.told, l.disputed = true, false
		}
	}
	p.unanswered = 0
	p.owesState = p.owesState || state.WantsReply
	// A large state comes in parts, so this looks at all the links and not just those of the message.
	switch {
	case slices.ContainsFunc(p.links, func(l *link) bool { return l.disputed && l.failedOver }):
		p.urgent = true
		p.helloBy(now.Add(backoff(firstNoticeWait, p.tries, e.pace.hello)))
	case slices.ContainsFunc(p.links, func(l *link) bool { return l.disputed }):
		p.helloBy(now.Add(backoff(firstHelloWait, p.tries, e.pace.hello)))
	case p.askDue.After(now): // otherwise there is news that the peer has not been sent yet
		p.askDue, p.urgent, p.tries = now.Add(e.pace.hello), false, 0
	}
}

func (e *Engine) receivePorts(now time.Time, p *peer, state *wire.State) {
	for _, remote := range p.ports {
		before := remote.State
		remote.State, remote.listed = linkstate.PortUp, state.Up == nil // a release that lists no port that is up has them all
		if at := slices.IndexFunc(state.Down, func(d wire.DownPort) bool { return d.Address == remote.config.Address }); at >= 0 {
			remote.State, remote.listed = state.Down[at].State, true
		}
		if at := slices.IndexFunc(state.Up, func(u wire.UpPort) bool { return u.Address == remote.config.Address }); at >= 0 {
			remote.MTU, remote.sound, remote.listed = int(state.Up[at].MTU), int(state.Up[at].Sound), true
		}
		for _, path := range p.paths {
			if path.remote == remote && remote.State != before {
				e.retry(now, path)
			}
		}
	}
}

// reconcile follows the peer if its word on a link outranks this node's:
// the higher generation wins, and the publisher wins a tie.
func (e *Engine) reconcile(now time.Time, p *peer, theirs wire.Link) {
	home, via := e.findPath(p, theirs.Home), e.findPath(p, theirs.Via)
	if home == nil || via == nil {
		return // the nodes' files differ, and repeating cannot mend that
	}
	l := e.links[home.id]
	home.wired, via.wired = true, true
	if !p.follows {
		l.published = l.published[:0]
		for _, ends := range theirs.Standbys {
			if standby := e.findPath(p, ends); slices.Contains(l.preferred, standby) {
				l.published = append(l.published, standby)
			}
		}
	}
	e.receiveBars(now, l, theirs.Bars)
	if theirs.Generation > l.generation || theirs.Generation == l.generation && !p.follows {
		if via != l.via {
			news := theirs.Generation > l.generation
			e.follow(now, l, via, theirs.Failed && news, theirs.Lossy && news)
		}
		l.generation = theirs.Generation
	}
	l.disputed = theirs.Generation != l.generation || via != l.via
}

func (e *Engine) follow(now time.Time, l *link, to *path, failed, lossy bool) {
	m := move{link: l, from: l.via, to: to, seenBy: api.SeenByPeer, began: now}
	e.observe(now, m.from)
	e.observe(now, to)
	if doubted, _ := m.from.Doubt(); !doubted.IsZero() {
		m.began = doubted
	}
	if failed {
		m.from.Fail(now)
	}
	if lossy && !m.from.meter.lossy {
		m.from.meter.lossy, m.from.meter.cleanAudits, m.from.meter.audits = true, 0, 0
		m.from.Relapse(now, true)
	}
	m.fault = m.from.fault()
	e.shift(now, m)
	if to.is(linkstate.Dead) {
		to.Suspect(now) // the peer knows better, or will be told otherwise
	}
}

// converse sends what is owed to a peer, and what is due.
func (e *Engine) converse(now time.Time, p *peer) {
	ask := !now.Before(p.askDue)
	if ask || p.owesState {
		message := wire.Message{State: e.stateFor(p, ask)}
		for _, path := range p.couriers() {
			e.work.Letters = append(e.work.Letters, Letter{Link: path.id, Path: path.id, Message: message})
		}
	}
	if ask {
		e.noteAsked(now, p)
	}
	e.work.Letters = append(e.work.Letters, p.replies...)
	p.owesState, p.replies = false, nil
	p.wakeBy(p.askDue)
}

func (e *Engine) noteAsked(now time.Time, p *peer) {
	switch {
	case !p.present:
		p.askDue = now.Add(backoff(firstHelloWait, p.tries, e.pace.absentHello))
	case p.urgent:
		p.askDue = now.Add(backoff(firstNoticeWait, p.tries, e.pace.hello))
	default:
		p.askDue = now.Add(backoff(firstHelloWait, p.tries, e.pace.hello))
	}
	if p.unanswered == 0 {
		p.askedSince = now
	}
	p.tries++
	p.unanswered++
}

// couriers picks the paths for a message: one that is known to work, a different one each time.
// Where none is, or news has gone unanswered, it picks all that might.
func (p *peer) couriers() []*path {
	var usable, sound []*path
	for _, path := range p.paths {
		if !path.usable() {
			continue
		}
		usable = append(usable, path)
		// A path that a link has just fled to is in doubt only until its first probe misses.
		if _, misses := path.Doubt(); p.present && path.is(linkstate.Alive) && misses == 0 {
			sound = append(sound, path)
		}
	}
	if !p.present && p.tries >= eagerHellos && p.role == wire.Steering {
		sound = usable
	} else if p.tries > 0 && p.urgent {
		return usable
	}
	if len(sound) == 0 {
		return usable
	}
	p.turn++
	return sound[p.turn%len(sound):][:1]
}

func (e *Engine) stateFor(p *peer, wantsReply bool) *wire.State {
	state := &wire.State{Hello: e.settings.Hello, WantsReply: wantsReply, Paused: e.paused, Role: e.settings.Role}
	for _, local := range e.ports {
		if !local.up() {
			state.Down = append(state.Down, wire.DownPort{Address: local.config.Address, State: local.State})
		} else {
			state.Up = append(state.Up, wire.UpPort{Address: local.config.Address, MTU: uint16(min(local.MTU, 1<<16-1)), Sound: uint16(min(local.sound, 1<<16-1))})
		}
	}
	if p.hello.Config != e.settings.Hello.Config {
		for _, remote := range p.ports {
			state.Known = append(state.Known, remote.config.Address)
		}
	}
	for _, l := range p.links {
		if !l.exists() {
			continue
		}
		ours := wire.Link{Home: l.home.ends(), Via: l.via.ends(), Generation: l.generation, Failed: l.failedOver, Lossy: l.fledLoss, Bars: l.ours.toWire()}
		if p.follows {
			for _, standby := range l.published {
				ours.Standbys = append(ours.Standbys, standby.ends())
			}
		}
		state.Links = append(state.Links, ours)
	}
	return state
}
