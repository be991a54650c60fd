package failover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/support/schedule"
)

// Meeting a peer costs dozens of packets and routes, and the answers of thousands of peers at once would overflow the
// socket. So the first hellos of a large cluster follow the work: they wait while mostProving links lack a first proof.
const (
	mostProving = 1024
	// The rates are in peers a second, and a peer counts once for every linksOfOne links. The least rate applies
	// whatever the proofs do.
	hellosAtOnce, leastHelloRate, mostHelloRate = 64, 100, 1000
	linksOfOne                                  = 8
)

// A greeter has the peers that await the first hello since a start or a reload.
type greeter struct {
	waiting []*peer
	began   time.Time
	next    time.Time
	// proving counts the links that are waiting for a first proof.
	proving int
}

// due is when the next hello may go, or Forever.
func (g *greeter) due() time.Time {
	if len(g.waiting) == 0 || g.proving >= mostProving {
		return schedule.Forever
	}
	return g.next
}

// planHellos gives each peer the latest time for its first hello. The peers that are present already come last.
func (e *Engine) planHellos(now time.Time) {
	g := &e.greeter
	g.waiting = nil
	g.began = now
	g.next = now
	met := 0
	for _, arePresent := range []bool{false, true} {
		for _, p := range e.peers {
			if p.isPresent() != arePresent {
				continue
			}
			p.helloBy(now.Add(rateLimited(leastHelloRate, met-hellosAtOnce, 0)))
			p.tries = 0
			if met > hellosAtOnce {
				g.waiting = append(g.waiting, p)
			}
			met += p.helloWeight()
		}
	}
}

func (p *peer) helloWeight() int {
	links := 0
	for _, path := range p.paths {
		if path.isCandidate() {
			links++
		}
	}
	return max(links/linksOfOne, 1)
}

// greet brings forward the first hellos that there is room for, a few at a time.
func (e *Engine) greet(now time.Time) {
	const batch = 8
	g := &e.greeter
	if due := g.due(); due.IsZero() || now.Before(due) {
		return
	}
	met := 0
	for ; len(g.waiting) > 0 && met < batch; g.waiting = g.waiting[1:] {
		if p := g.waiting[0]; p.tries == 0 && !p.heard.After(g.began) {
			p.helloBy(now)
			e.wake(now, p)
			met += p.helloWeight()
		}
	}
	g.next = now.Add(rateLimited(mostHelloRate, met, 0))
}

// countProving keeps the count of the links that have no standby, and whose peer is at work on one.
func (e *Engine) countProving(l *link) {
	isOpen := func(pr *proof) bool { return pr.failures < missesToFailProof && pr.passed.IsZero() }
	p := l.home.peer
	isPeerAtWork := l.standby == nil && l.exists() && p.can().answerProofs && !p.heard.IsZero()
	isProving := isPeerAtWork && (e.awaitsLabel(l) || slices.ContainsFunc(l.proofs, isOpen))
	if isProving && !l.countedProving {
		e.greeter.proving++
	} else if !isProving && l.countedProving {
		e.greeter.proving--
	}
	l.countedProving = isProving
}
