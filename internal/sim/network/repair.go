package network

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/cluster"
)

// These constants and the functions below mirror bpf/repair.h, which gives the reasons. Keep the two in step.
const (
	leastInterval   = 200 * time.Microsecond
	longestInterval = 20 * time.Millisecond
	roundsToRepair  = 3
	alarmAfter      = time.Millisecond
	followWithin    = time.Millisecond
	freshAnswer     = 3 * time.Millisecond
	lapseAfter      = 100 * time.Millisecond
	longSilence     = 2 * time.Millisecond
)

// A repair is a link's state of local repair.
type repair struct {
	doubted   *path // nil while there is no doubt
	doubtedAt time.Time
	probedAt  time.Time
	rounds    int
	// isLong says that the doubt has lasted long enough for a last resort.
	isLong bool
	// by is the alternate in use, or nil.
	by *path
	// heardBy is the path, other than the active one, by which the peer's traffic came at heardAt.
	heardBy *path
	heardAt time.Time
}

func (l *link) noteArrival(by *path) {
	if by != l.active {
		l.repair.heardBy = by
		l.repair.heardAt = by.now()
	}
}

// repairPath returns the path that a packet takes in place of the active one, or nil.
func (l *link) repairPath() *path {
	r, now := &l.repair, l.home.now()
	if r.doubted != nil && l.isDoubtOver() {
		r.doubted = nil
		r.by = nil
	}
	if r.doubted == nil {
		since := l.active.waitingSince
		if r.heardBy != nil {
			since = r.probedAt
		} else if since.IsZero() {
			return nil
		}
		if now.Before(since.Add(leastInterval)) {
			return nil
		}
		r.doubted = l.active
		r.doubtedAt = now
		r.rounds = 0
		r.isLong = false
	}
	l.pursueDoubt(now)
	return r.by
}

func (l *link) isDoubtOver() bool {
	r := &l.repair
	if r.doubted != l.active || !l.active.answeredAt.Before(r.doubtedAt) {
		return true
	}
	return r.by == nil && l.active.waitingSince.IsZero() && r.heardBy == nil
}

func (l *link) pursueDoubt(now time.Time) {
	r := &l.repair
	age := now.Sub(r.doubtedAt)
	isDue := now.Sub(r.probedAt) >= min(max(age/4, leastInterval), longestInterval)
	if isDue && r.by != nil && r.probedAt.After(latest(r.by.answeredAt, r.heardAt).Add(lapseAfter)) {
		r.by = nil
	}
	l.followPeer(now)
	leastAge := max(2*l.active.rtt, (roundsToRepair-1)*leastInterval)
	if r.rounds >= roundsToRepair && age > leastAge && (r.by == nil || isDue) {
		l.pickRepair()
	}
	if !isDue {
		return
	}
	if r.rounds > 0 && age > alarmAfter {
		l.active.reportSilence()
	}
	if since := l.active.waitingSince; !since.IsZero() && now.Sub(since) > longSilence {
		r.rounds = max(r.rounds, roundsToRepair-1)
	}
	r.isLong = age > 2*l.home.local.Node.silence
	r.probedAt = now
	l.sendRound()
}

func (l *link) usableAlternates() (usable []*path) {
	for _, a := range l.alternates {
		if a.id != cluster.NoPath && a.path != l.active && (!a.isLastResort || l.repair.isLong) {
			usable = append(usable, a.path)
		}
	}
	return usable
}

// followPeer starts a repair by the alternate that the peer's traffic has just come by.
func (l *link) followPeer(now time.Time) {
	r := &l.repair
	by := take(&r.heardBy)
	if by == nil || r.by != nil || now.Sub(r.heardAt) > followWithin {
		return
	}
	isAnswerFresh := now.Before(l.active.answeredAt.Add(freshAnswer + 2*l.active.rtt))
	if !isAnswerFresh && slices.Contains(l.usableAlternates(), by) {
		r.by = by
	}
}

// pickRepair takes the first alternate that has answered the last round. It keeps one that has.
func (l *link) pickRepair() {
	r := &l.repair
	hasAnswered := func(p *path) bool { return !p.answeredAt.Before(r.probedAt) }
	if r.by != nil && hasAnswered(r.by) {
		return
	}
	usable := l.usableAlternates()
	if at := slices.IndexFunc(usable, hasAnswered); at >= 0 {
		r.by = usable[at]
	}
}

// sendRound probes the active path and, from the second round on, asks about that path by each alternate.
func (l *link) sendRound() {
	r, active := &l.repair, l.active
	if r.rounds > 0 {
		for _, p := range l.usableAlternates() {
			p.sendPathQuery(active, r.rounds == 1)
		}
	}
	// The daemon takes a path whose traffic has drawn a probe for busy.
	active.reflect(Frame{Kind: Probe}, nil, func(time.Time) { active.evidence.Heard = true })
	r.rounds = min(r.rounds+1, roundsToRepair)
}
