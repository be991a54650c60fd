package failover

import (
	"cmp"
	"time"

	"github.com/nicd/nicd/linkstate"
)

// An corroboration tells a silent path from a silent peer. A host that stalls or is switched off
// silences all paths alike, so a link moves only if another path, the witness, answers
// both before and after the last probe that its own path misses.
type corroboration struct {
	doubtedAt time.Time // when the doubt that it looks into began
	probedAt  time.Time // when witnesses were last probed

	control           *path
	controlAnsweredAt time.Time // when its first answer was seen
}

// failoverTarget returns the path to flee to, once the inquest has shown that the link's own is at fault.
func (l *link) failoverTarget(now, doubted time.Time) *path {
	q := &l.corroboration
	if !q.doubtedAt.Equal(doubted) {
		*q = corroboration{doubtedAt: doubted, probedAt: doubted}
	}
	target := l.firstTarget(func(p *path) bool { return p.AnsweredSince(q.probedAt) })
	if q.control != nil && l.active.SilentThrough(q.controlAnsweredAt) {
		if target != nil {
			return target
		}
		q.control = nil
	} else if q.control == nil && target != nil {
		q.control, q.controlAnsweredAt = target, now
	}
	// A witness that has spoken may be slow, or may have lost a probe, so the rounds go on for a while.
	if l.active.is(linkstate.Dead) && now.Sub(q.controlAnsweredAt) < noPathAfter {
		l.active.reprobe = true
	}
	l.sendControlProbes(now)
	return nil
}

// sendControlProbes probes the standby alongside a path that has begun to miss, and soon all the others.
func (l *link) sendControlProbes(now time.Time) {
	if _, misses := l.active.Doubt(); misses == 0 && !l.active.is(linkstate.Dead) || !l.active.WantsProbe(now) {
		return
	}
	l.corroboration.probedAt = now
	for _, p := range l.order {
		if p == l.standby || p == l.corroboration.control || l.needsAnyPath() {
			p.Ask()
			if p == cmp.Or(l.corroboration.control, l.standby) { // one asker, since each question resets the far end's record
				p.controlFor = l.active
			}
		}
	}
}

// needsAnyPath reports whether the link needs a path and its standby has not come forward.
func (l *link) needsAnyPath() bool {
	_, misses := l.active.Doubt()
	return l.corroboration.control == nil && (misses > 1 || l.active.is(linkstate.Dead))
}
