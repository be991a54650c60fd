package failover

import (
	"cmp"
	"slices"
	"time"

	"github.com/nicd/nicd/linkstate"
)

// maxPublished is how many standbys a publisher names. Beyond them each end uses its own order.
const maxPublished = 3

// preference lists the paths that a link may take: its home, the hinted ones, then the rest.
// The rest begin after the home, so that different rails fall back on different neighbours.
func (p *peer) preference(home *path) []*path {
	at := slices.Index(p.paths, home)
	others := slices.DeleteFunc(slices.Concat(p.paths[at+1:], p.paths[:at]), func(other *path) bool {
		return other.local.config.Address.Is4() != home.local.config.Address.Is4() ||
			other.local != home.local && other.local.config.NeverBackup ||
			other.remote != home.remote && other.remote.config.NeverBackup
	})
	hintRank := func(other *path) int {
		return min(hinted(home.local, other.local), hinted(home.remote, other.remote))
	}
	// Where one end can move alone, the two kinds of such path come first and in turn, so that a fault of either port is covered.
	places, turns := map[*path]int{}, map[bool]int{}
	for _, other := range others {
		if places[other] = len(others); other.local == home.local || other.remote == home.remote {
			places[other] = turns[other.local == home.local]
			turns[other.local == home.local]++
		}
	}
	slices.SortStableFunc(others, func(a, b *path) int { return cmp.Or(hintRank(a)-hintRank(b), places[a]-places[b]) })
	return append([]*path{home}, others...)
}

// hinted gives a port's place among another's hints, or a place after them all.
func hinted(home, other *port) int {
	const unhinted = 1 << 10
	if at := slices.Index(home.config.Backups, other.config.Address); at >= 0 {
		return at
	}
	return unhinted
}

// rank orders the live paths that the link could move to, and picks its standby.
// The publisher's list comes first, paths that failed lately come late, then lossy ones, and held ones last.
func (l *link) rank(now time.Time) {
	l.order = l.order[:0]
	costly := false
	add := func(paths []*path, shaky bool) {
		for _, p := range paths {
			if !p.listed && p != l.via && p.is(linkstate.Alive) && (shaky || !p.Shaky(now)) {
				l.order, p.listed, costly = append(l.order, p), true, costly || p.meter.lossy
			}
		}
	}
	if !l.home.peer.follows {
		add(l.published, true)
	}
	add(l.preferred, false)
	add(l.preferred, true)
	for _, p := range l.order {
		p.listed = false
	}
	if costly || len(l.ours)+len(l.theirs) > 0 {
		slices.SortStableFunc(l.order, func(a, b *path) int { return cmp.Compare(l.cost(a), l.cost(b)) })
	}
	l.pickStandby()
}

// pickStandby prefers one on another device, since the kernel turns to the standby when the local device fails.
func (l *link) pickStandby() {
	l.standby = nil
	for _, p := range l.order {
		if l.proven(p) && p.local != l.via.local {
			l.standby = p
			return
		} else if l.standby == nil && l.proven(p) {
			l.standby = p
		}
	}
}

func (l *link) cost(p *path) int {
	if p.meter.lossy {
		return 2*int(l.level(p)) + 1
	}
	return 2 * int(l.level(p))
}

// publish tells the peer the link's standbys when they change, so that both ends pick the same one.
func (l *link) publish(now time.Time) {
	if !l.home.peer.follows {
		return
	}
	standbys := make([]*path, 0, maxPublished) // stays on the stack while nothing changes
	for _, p := range l.order {
		if len(standbys) == maxPublished {
			break
		} else if !l.refuted(p) {
			standbys = append(standbys, p)
		}
	}
	if !slices.Equal(standbys, l.published) {
		l.published = slices.Clone(standbys)
		l.home.peer.mention(now)
	}
}
