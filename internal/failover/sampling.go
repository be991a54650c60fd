package failover

import (
	"fmt"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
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

// A Sample is a probe that is counted and not waited for.
type Sample struct {
	Path  cluster.PathID
	Large bool
}

// sample runs a path's meter.
func (e *Engine) sample(now time.Time, p *path) {
	m, wanted := &p.meter, p.auditWanted
	p.auditWanted = false
	if !p.watched() || !p.is(linkstate.Alive) {
		if m.planned > 0 {
			e.rounds[m.planned]--
		}
		// It may come back by another way, with another round trip.
		m.planned, m.spoilt, m.fastest, p.troubled = 0, 0, 0, p.troubled || p.is(linkstate.Dead)
		m.doubt()
		return
	}
	if m.planned > 0 && m.sent == m.planned && !now.Before(m.due) {
		wasAudit := m.planned == auditSamples
		if e.concludeRound(now, p); wasAudit || m.spoilt != 0 {
			p.peer.wakeBy(now) // for the links to hear of it, and to say what they want next
			return
		}
	}
	if m.planned == 0 {
		e.beginRound(now, p, wanted)
	}
	if m.sent < m.planned && !now.Before(m.due) {
		count, interval := watchBatch, watchBatch*within(watchSamplesPerSecond, e.rounds[watchSamples], watchInterval)
		if m.planned == auditSamples {
			count, interval = 1, within(auditSamplesPerSecond, e.rounds[auditSamples], auditInterval)
		}
		for range count {
			e.work.Samples = append(e.work.Samples, Sample{p.id, m.send(now, interval)})
		}
	}
	if m.planned > 0 {
		p.peer.wakeBy(m.due)
	}
}

func (e *Engine) beginRound(now time.Time, p *path, auditWanted bool) {
	m := &p.meter
	rest := m.audited.Add(auditAgainAfter)
	switch resting := (m.lossy && m.spoilt&1 != 0 || m.queueing(now) && !m.suspicious()) && now.Before(rest); {
	case (auditWanted || m.lossy || m.suspicious()) && !resting:
		m.begin(now, auditSamples)
	case !m.lossy && now.Sub(p.busy) < busyIntervals*e.pace.sweep:
		m.begin(now, watchSamples)
	default:
		return
	}
	e.rounds[m.planned]++
	e.settings.Tally(p.id, m.slowAfter()) // of samples that came too late
}

func (e *Engine) concludeRound(now time.Time, p *path) {
	e.rounds[p.meter.planned]--
	wasLossy := p.meter.lossy
	if now.Sub(p.meter.audited) > 2*auditAgainAfter && p.meter.planned == watchSamples {
		p.meter.doubt()
	}
	tally := e.settings.Tally(p.id, p.meter.slowAfter())
	p.local.probes.Count(p.meter.planned, tally.Small+tally.Large)
	if p.meter.conclude(now, tally); p.meter.lossy != wasLossy {
		p.Relapse(now, p.meter.lossy)
		if p.meter.lossy {
			e.news.noteLoss(now, p)
		}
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

// vouchedFor reports whether audits have cleared a path since it was last in trouble, and asks for them if not.
// One that is congested has not lost its links for that, so it may have them back.
func (p *path) vouchedFor(now time.Time) bool {
	vouched := !p.meter.lossy && (p.meter.cleanAudits >= auditsToClear || !p.troubled)
	if p.auditWanted = p.auditWanted || !vouched; vouched {
		p.troubled = false
	}
	return vouched || !p.meter.lossy && now.Sub(p.TrustedAt()) > 10*congestionEcho && p.meter.queueing(now)
}

func (p *path) lossFault() fault {
	m := &p.meter
	switch {
	case m.audits == 0: // the peer found it out
		return fault{api.CodeLossy, p.String(), "loses packets"}
	case m.excused.Equal(m.audited):
		return fault{api.CodeLossy, p.String(), "lost packets, and is too congested to be cleared"}
	case m.largeLoss > 0.5 && m.smallLoss < m.largeLoss/10:
		return fault{api.CodeLossy, p.String(), "loses large packets (MTU?)"}
	}
	return fault{api.CodeLossy, p.String(), fmt.Sprintf("loses %.2g%% of round trips", min(99, 100*(3*m.smallLoss+m.largeLoss)/largeEvery))}
}
