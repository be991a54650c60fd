package failover

import (
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// activeProbesPerSecond is the node's budget for all the links that runtimes call active.
const activeProbesPerSecond = 4000

// A Report is a link as a runtime needs it.
type Report struct {
	Link            cluster.LinkID
	Active, Standby cluster.PathID
	Generation      uint64
	// Confirmed says that the peer's daemon has reported the link, so both ends share the generation.
	Confirmed bool
	NoPath    bool
	// InDoubt says that a runtime has marked the link active, and that the active path has stopped answering while
	// another path answers.
	InDoubt bool
	// ActiveLacksRDMA and StandbyLacksRDMA say that the link's queue pairs could not use that path.
	ActiveLacksRDMA, StandbyLacksRDMA bool
	// Cause is NoCause for a link that works on its home path, and otherwise says why the link does not.
	Cause Cause
}

// Report returns a link as the latest step left it.
func (e *Engine) Report(link cluster.LinkID) Report { return e.links[link].report() }

func (l *link) report() Report {
	return Report{
		Link: l.id, Active: l.active.id, Standby: idOf(l.standby), Generation: l.generation,
		Confirmed: l.peerReported, NoPath: l.hasNoPath(), Cause: l.cause(),
		InDoubt: l.activeUsers > 0 && l.active.IsInSeriousDoubt() && l.corroboration.control != nil,

		ActiveLacksRDMA:  l.losesRDMA(l.active),
		StandbyLacksRDMA: l.standby != nil && l.losesRDMA(l.standby),
	}
}

// ForQueuePairs returns the report without the paths that lack RDMA. A link whose active path lacks RDMA has no path.
func (r Report) ForQueuePairs(home cluster.PathID) Report {
	if r.StandbyLacksRDMA || r.ActiveLacksRDMA {
		r.Standby = cluster.NoPath
	}
	if r.ActiveLacksRDMA {
		r.Active = home
		r.NoPath = true
	}
	return r
}

// cause is the Cause of the link's report. Every kind of silence is given as Silent, and of loss as Lossy.
func (l *link) cause() Cause {
	switch home := l.home; {
	case !home.confirmed || home.unknownToPeer:
		return NoLink
	case !l.peerReported:
		return NoHello
	case l.condition == linkYielded:
		return HoldYielded
	case !l.onBackup() && !l.hasNoPath():
		return NoCause
	case !home.local.up():
		return PortDown
	case !home.remote.up():
		return PeerPortDown
	case home.is(linkstate.Dead):
		return Silent
	case home.monitor.lossy:
		return Lossy
	case l.level(home) > free:
		return Held
	default:
		return Proving
	}
}

// Suspect starts a fast round of probes on a link's path, for traffic that the kernel does not see.
func (e *Engine) Suspect(now time.Time, link cluster.LinkID) { e.suspect(now, e.links[link].active) }

// SetActive has a link's path probed fast for as long as any caller marks the link active. Each call with true is
// undone by one with false.
func (e *Engine) SetActive(now time.Time, link cluster.LinkID, active bool) {
	l := e.links[link]
	l.runtimeUsers += changeOfMarks(active)
	e.markActive(now, l, active)
	// The next round may have been set at the slower pace for queue pairs.
	if active && l.runtimeUsers == 1 {
		l.activeDue = now
		e.wake(now, l.home.peer)
	}
}

func changeOfMarks(active bool) int {
	if active {
		return 1
	}
	return -1
}

// SetHasQueuePairs is SetActive for a program that moves only when the link does. Such a program cannot use doubt, so
// its probes need only be frequent beside the silence setting.
func (e *Engine) SetHasQueuePairs(now time.Time, link cluster.LinkID, active bool) {
	e.markActive(now, e.links[link], active)
}

func (e *Engine) markActive(now time.Time, l *link, active bool) {
	change := changeOfMarks(active)
	l.activeUsers += change
	if l.activeUsers == 0 || l.activeUsers == 1 && active {
		e.activeLinks += change
		e.wake(now, l.home.peer)
	}
}

// watchActive starts rounds of probes on a link that is marked active, within the node's budget.
func (e *Engine) watchActive(now time.Time, l *link) {
	if l.activeUsers == 0 || !l.active.is(linkstate.Alive) {
		return
	}
	if !now.Before(l.activeDue) {
		l.active.reprobe = true
		interval := min(e.settings.Silence, linkstate.QuickRound) / 4
		if l.runtimeUsers == 0 {
			interval = e.settings.Silence / 4
		}
		l.activeDue = now.Add(rateLimited(activeProbesPerSecond, e.activeLinks, interval))
	}
	l.home.peer.wakeBy(l.activeDue)
}
