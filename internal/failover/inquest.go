package failover

import (
	"cmp"
	"time"

	"github.com/nicd/nicd/linkstate"
)

// An inquest tells a silent path from a silent peer. A host that stalls or is switched off
// silences all paths alike, so a link moves only if another path, the witness, answers
// both before and after the last probe that its own path misses.
type inquest struct {
	doubted time.Time // when the doubt that it looks into began
	called  time.Time // when witnesses were last probed

	witness   *path
	witnessed time.Time // when its first answer was seen
}

// escapeSilence returns the path to flee to, once the inquest has shown that the link's own is at fault.
func (l *link) escapeSilence(now, doubted time.Time) *path {
	q := &l.inquest
	if !q.doubted.Equal(doubted) {
		*q = inquest{doubted: doubted, called: doubted}
	}
	refuge := l.firstRefuge(func(p *path) bool { return p.AnsweredSince(q.called) })
	if q.witness != nil && l.via.SilentThrough(q.witnessed) {
		if refuge != nil {
			return refuge
		}
		q.witness = nil
	} else if q.witness == nil && refuge != nil {
		q.witness, q.witnessed = refuge, now
	}
	// A witness that has spoken may be slow, or may have lost a probe, so the rounds go on for a while.
	if l.via.is(linkstate.Dead) && now.Sub(q.witnessed) < strandAfter {
		l.via.onTrial = true
	}
	l.callWitnesses(now)
	return nil
}

// callWitnesses probes the standby alongside a path that has begun to miss, and soon all the others.
func (l *link) callWitnesses(now time.Time) {
	if _, misses := l.via.Doubt(); misses == 0 && !l.via.is(linkstate.Dead) || !l.via.WantsProbe(now) {
		return
	}
	l.inquest.called = now
	for _, p := range l.order {
		if p == l.standby || p == l.inquest.witness || l.desperate() {
			p.Ask()
			if p == cmp.Or(l.inquest.witness, l.standby) { // one asker, since each question resets the far end's record
				p.witnessFor = l.via
			}
		}
	}
}

// desperate reports whether the link needs a path and its standby has not come forward.
func (l *link) desperate() bool {
	_, misses := l.via.Doubt()
	return l.inquest.witness == nil && (misses > 1 || l.via.is(linkstate.Dead))
}
