package failover

import (
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/peer/wire"
	"github.com/nicd/nicd/linkstate"
)

// The virtual network imports this package, so the tests that use the network are in package failover_test. This file
// gives them the internals that they read or set.

var Epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

const (
	MoveBurst       = moveBurst
	MoveCost        = moveCost
	TestAgainAfter  = testAgainAfter
	FirstUpdateWait = firstUpdateWait
)

func (e *Engine) Settings() *Settings                        { return &e.settings }
func (e *Engine) PathName(id cluster.PathID) PathName        { return e.paths[id].name() }
func (e *Engine) Detector(id cluster.PathID) *linkstate.Path { return &e.paths[id].Path }
func (e *Engine) IsProtected(id cluster.LinkID) bool         { return e.links[id].protected() }
func (e *Engine) HasLink(id cluster.LinkID) bool             { return e.links[id].exists() }
func (e *Engine) HasControlPath(id cluster.LinkID) bool {
	return e.links[id].corroboration.control != nil
}
func (e *Engine) CountedUnprotected() int       { return e.events.unprotected }
func (e *Engine) Unanswered(peer int) int       { return e.peers[peer].unanswered }
func (e *Engine) HasReplies(peer int) bool      { return len(e.peers[peer].replies) > 0 }
func (e *Engine) SetObserving(peer int)         { e.peers[peer].state = PeerObserving }
func (e *Engine) StateFor(peer int) *wire.State { return e.stateFor(e.peers[peer], false) }

func (e *Engine) ReceiveState(now time.Time, peer int, state *wire.State) {
	e.receiveState(now, e.peers[peer], state)
}

func (e *Engine) PlanMove(now time.Time, link cluster.LinkID, to cluster.PathID) {
	e.planMove(now, now, e.links[link], e.paths[to])
}

// AddSampleRounds has the engine share its budget with more rounds than it runs.
func (e *Engine) AddSampleRounds(count int) { e.rounds[sampleRoundSize] += count }

// Requests returns what runtimes and switches have asked of a link.
func (e *Engine) Requests(id cluster.LinkID) (isActive, hasHints, hasPlans bool) {
	l := e.links[id]
	return l.activeUsers == 1 && e.activeLinks == 1, l.ourHints != nil, l.linkPlans != nil
}

// SetLossy gives a path the record of one that has just been measured to lose a share of its samples.
func (e *Engine) SetLossy(now time.Time, id cluster.PathID, share float64) {
	p := e.paths[id]
	p.monitor.lossy = true
	p.monitor.lossHistory = 1
	p.monitor.testRounds = roundsRemembered
	p.monitor.testedAt = now
	p.monitor.smallLoss = share
	e.wake(now, p.peer)
}
