package failover

import (
	"fmt"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/linkstate"
)

const (
	watchInterval = 10 * time.Millisecond
	auditInterval = time.Millisecond
	// Waking costs more than sending, so a watch sends this many samples at a time.
	watchBatch = 6
	// The node's budgets for all its paths.
	watchSamplesPerSecond = 2000
	auditSamplesPerSecond = 10000
	// A path stays busy for this many probe intervals after traffic was last seen on it.
	busyIntervals = 3
	// auditAgainAfter lies between the audits of a path that is known to be lossy, and is how long an audit's word is good.
	auditAgainAfter = time.Second
)

// sample runs a path's meter.
func (e *Engine) sample(now time.Time, p *path) {
	m, wanted := &p.meter, p.auditWanted
	p.auditWanted = false
	if !p.watched() || !p.is(linkstate.Alive) {
		if m.round.size > 0 {
			e.countRound(p, -1)
		}
		p.awaitsTest = false
		m.abandonRound()
		m.spoilt = 0
		m.fastest = 0 // it may come back by another way, with another round trip
		m.doubt()
		p.troubled = p.troubled || p.is(linkstate.Dead)
		return
	}
	if m.round.size > 0 && m.round.sent == m.round.size && !now.Before(m.due) {
		wasAudit := m.round.size == auditSamples
		e.concludeRound(now, p)
		if wasAudit || m.spoilt != 0 {
			p.peer.wakeBy(now) // for the links to hear of it, and to say what they want next
			return
		}
	}
	if m.round.size == 0 {
		e.beginRound(now, p, wanted)
	}
	if m.round.sent < m.round.size && !now.Before(m.due) {
		e.sendSamples(now, p)
	}
	if m.round.size > 0 {
		p.peer.wakeBy(m.due)
	}
}

func (e *Engine) sendSamples(now time.Time, p *path) {
	count, interval := watchBatch, within(watchSamplesPerSecond, e.rounds[watchSamples], watchInterval)
	if p.meter.round.size == auditSamples {
		count, interval = 1, within(auditSamplesPerSecond, e.rounds[auditSamples], auditInterval)
	}
	for range count {
		e.work.Samples = p.meter.round.appendNext(e.work.Samples, p.id)
	}
	p.meter.noteSent(now, time.Duration(count)*interval)
}

func (e *Engine) beginRound(now time.Time, p *path, auditWanted bool) {
	m := &p.meter
	// A peer that knows no labels reflects only what comes from nicd's own port.
	mayVaryPorts := p.link.peering.last.Decodes
	switch {
	case (auditWanted || m.lossy || m.suspicious() || m.suspectPort != 0) && !m.isResting(now):
		m.begin(now, auditSamples, mayVaryPorts)
	case !m.lossy && now.Sub(p.busy) < busyIntervals*e.pace.sweep:
		m.begin(now, watchSamples, mayVaryPorts)
	default:
		return
	}
	e.countRound(p, 1)
	e.settings.Tally(p.id, m.slowAfter()) // of samples that came too late
}

// countRound notes that a path's round has begun, or has ended.
func (e *Engine) countRound(p *path, change int) {
	e.rounds[p.meter.round.size] += change
	if p.meter.round.size == auditSamples {
		p.local.tests.audits += change
	}
}

func (e *Engine) concludeRound(now time.Time, p *path) {
	m := &p.meter
	size, wasLossy := m.round.size, m.lossy
	e.countRound(p, -1)
	if now.Sub(m.audited) > 2*auditAgainAfter && size == watchSamples {
		m.doubt()
	}
	o := m.conclude(now, e.settings.Tally(p.id, m.slowAfter()))
	p.local.probes.Count(size, size-o.lost())
	if size == auditSamples {
		for _, ready := range p.local.tests.noteAudit(p, o.lost()) {
			e.woken = append(e.woken, ready.peer)
		}
	}
	if m.lossy == wasLossy {
		return
	}
	p.Relapse(now, m.lossy)
	if m.lossy {
		e.news.noteLoss(now, p)
	}
}

// cleanerPath returns the path for which a link should leave its lossy one, and has the candidates audited meanwhile.
func (l *link) cleanerPath() *path {
	if !l.via.meter.lossy && !l.via.meter.suspicious() {
		l.auditing = false
		return nil
	}
	for _, p := range l.order {
		if l.level(p) > l.level(l.via) && !l.via.meter.crippled() || l.refuted(p) {
			continue
		}
		if !p.meter.lossy && !l.auditing {
			p.meter.doubt() // what it was like before this trouble says nothing
		}
		l.auditing, p.auditWanted = true, p.auditWanted || !p.meter.lossy && p.meter.cleanAudits < auditsToClear
		// The two ends' measurements may disagree, so each move takes an audit of its own.
		if l.via.meter.lossy && p.meter.cleanerThan(&l.via.meter) && p.meter.audited.After(l.since) {
			return p
		}
		if !p.meter.lossy {
			break
		}
	}
	return nil
}

func (p *path) lossFault() fault {
	m := &p.meter
	switch {
	case m.audits == 0: // the peer found it out
		return fault{api.CodeLossy, p.String(), "loses packets"}
	case m.dropsFlows:
		return fault{api.CodeLossy, p.String(), "drops whole flows (a dead member of a trunk or an ECMP group?)"}
	case m.excused.Equal(m.audited):
		return fault{api.CodeLossy, p.String(), "lost packets, and is too congested to be cleared"}
	case m.largeLoss > 0.5 && m.smallLoss < m.largeLoss/10:
		return fault{api.CodeLossy, p.String(), "loses large packets (MTU?)"}
	}
	return fault{api.CodeLossy, p.String(), fmt.Sprintf("loses %.2g%% of round trips", min(99, 100*(3*m.smallLoss+m.largeLoss)/largeEvery))}
}
