package failover

import (
	"cmp"
	"time"

	"github.com/nicd/nicd/linkstate"
)

// A corroboration tells a silent path from a silent peer. A host that stalls or is switched off silences all paths
// alike. So a link moves only if another path, the control path, answers both before and after the last probe that the
// active path misses.
type corroboration struct {
	doubtedAt time.Time // when the doubt on the active path began
	probedAt  time.Time // when control probes were last sent

	control           *path
	controlAnsweredAt time.Time // when the control path's first answer was seen
}

// failoverTarget returns the path to fail over to, or nil until control probes have shown that only the active path is
// at fault.
func (l *link) failoverTarget(now, doubted time.Time) *path {
	c := &l.corroboration
	if !c.doubtedAt.Equal(doubted) {
		*c = corroboration{doubtedAt: doubted, probedAt: doubted}
	}
	target := l.firstTarget(func(p *path) bool { return p.AnsweredSince(c.probedAt) })
	if c.control != nil && l.active.SilentThrough(c.controlAnsweredAt) {
		if target != nil {
			return target
		}
		c.control = nil
	} else if c.control == nil && target != nil {
		c.control = target
		c.controlAnsweredAt = now
	}
	// A control path that has answered once may be slow, or may have lost a probe, so the rounds go on for a while.
	if l.active.is(linkstate.Dead) && now.Sub(c.controlAnsweredAt) < noPathAfter {
		l.active.reprobe = true
	}
	l.sendControlProbes(now)
	return nil
}

// sendControlProbes probes the standby along with an active path that has begun to miss. If the standby does not
// answer, every other backup is probed too.
func (l *link) sendControlProbes(now time.Time) {
	_, misses := l.active.Doubt()
	isMissing := misses > 0 || l.active.is(linkstate.Dead)
	if !isMissing || !l.active.WantsProbe(now) {
		return
	}
	l.corroboration.probedAt = now
	for _, p := range l.order {
		if p == l.standby || p == l.corroboration.control || l.needsAnyPath() {
			p.Ask()
			// Only one probe carries the path query, since each query resets the far end's record.
			if p == cmp.Or(l.corroboration.control, l.standby) {
				p.controlFor = l.active
			}
		}
	}
}

// needsAnyPath reports whether the active path is failing and no control probe has been answered.
func (l *link) needsAnyPath() bool {
	_, misses := l.active.Doubt()
	return l.corroboration.control == nil && (misses > 1 || l.active.is(linkstate.Dead))
}
