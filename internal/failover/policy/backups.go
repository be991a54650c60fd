package policy

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/cluster"
)

// A Path is a pair of ports between two nodes, with the facts that rank the pair as a backup.
type Path struct {
	Local, Remote *cluster.Port
	// Speed is the lower of the speeds that the two kernels report, or zero.
	Speed cluster.Speed
	// NUMA gives the two ports' NUMA nodes, counted from 1, or zero.
	NUMA [2]int
	Candidate
}

// weight is the lower of the two ports' configured weights or, without any, the speed in Gbit/s.
func (p *Path) weight() float64 {
	if weight := lesser(p.Local.Weight, p.Remote.Weight); weight > 0 {
		return float64(weight)
	}
	return float64(cmp.Or(p.Rate(), cluster.Gbit)) / float64(cluster.Gbit)
}

// Rate is the path's speed as configured or else as reported, or zero.
func (p *Path) Rate() cluster.Speed { return cmp.Or(lesser(p.Local.Speed, p.Remote.Speed), p.Speed) }

// IsMuchSlower reports whether the path has under a quarter of a given speed. A path with a configured weight is never
// called slow.
func (p *Path) IsMuchSlower(than cluster.Speed) bool {
	return p.Rate() != 0 && 4*p.Rate() < than && lesser(p.Local.Weight, p.Remote.Weight) == 0
}

// lesser returns the smaller of two values, where zero means unset.
func lesser[T ~int | ~int64](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// A PortHint asks for the best few of the paths that use any of some ports.
type PortHint struct {
	Ports []netip.Addr
	Best  int
}

// A Link is a link whose backups are to be chosen.
type Link struct {
	// Home is an index into the paths between the link's two nodes.
	Home int
	// Point places the link in [0, 1), for Spread.
	Point float64
	Hints []PortHint
}

// Backups returns the indexes of the paths that a link may take besides its home, best first. Best is Rank's k.
func Backups(paths []Path, link Link, best int) []int {
	home := &paths[link.Home]
	// Paths that move only one end come first. The two kinds alternate, so that a fault of either port is covered.
	var movesLocal, movesRemote, movesBoth []int
	for step := 1; step < len(paths); step++ {
		i := (link.Home + step) % len(paths) // so that different rails prefer different neighbours
		switch p := &paths[i]; {
		case !p.mayCarry(home):
		case p.Remote == home.Remote:
			movesLocal = append(movesLocal, i)
		case p.Local == home.Local:
			movesRemote = append(movesRemote, i)
		default:
			movesBoth = append(movesBoth, i)
		}
	}
	for _, port := range []*cluster.Port{home.Remote, home.Local} {
		if port.Backups != nil {
			link.Hints = append([]PortHint{{port.Backups, len(paths)}}, link.Hints...)
		}
	}
	// A port may have several links to one peer. Each then gets its own part of the range of points.
	among := func(siblings []int) Link {
		before := len(slices.DeleteFunc(slices.Clone(siblings), func(i int) bool { return i > link.Home }))
		return Link{link.Home, (link.Point + float64(before)) / float64(len(siblings)+1), link.Hints}
	}
	localLink, remoteLink := among(movesRemote), among(movesLocal)
	movesLocal = order(paths, movesLocal, localLink, best)
	movesRemote = order(paths, movesRemote, remoteLink, best)
	backups := make([]int, 0, len(paths))
	for turn := range max(len(movesLocal), len(movesRemote)) {
		for _, kind := range [][]int{movesLocal, movesRemote} {
			if turn < len(kind) {
				backups = append(backups, kind[turn])
			}
		}
	}
	backups = append(backups, order(paths, movesBoth, link, best)...)
	putSlowLast(paths, backups, link.Hints)
	return backups
}

// putSlowLast moves the much slower backups to the end, except those that a hint names.
func putSlowLast(paths []Path, backups []int, hints []PortHint) {
	var fastest cluster.Speed
	for _, i := range backups {
		fastest = max(fastest, paths[i].Rate())
	}
	isSlow := func(i int) bool {
		names := func(hint PortHint) bool { return hint.place(&paths[i]) >= 0 }
		return paths[i].IsMuchSlower(fastest) && !slices.ContainsFunc(hints, names)
	}
	slices.SortStableFunc(backups, func(a, b int) int { return compareBools(isSlow(a), isSlow(b)) })
}

// mayCarry reports whether the path may be a backup for a home path.
func (p *Path) mayCarry(home *Path) bool {
	return p.Local.Address.Is4() == home.Local.Address.Is4() &&
		(p.Local == home.Local || !p.Local.NeverBackup) && (p.Remote == home.Remote || !p.Remote.NeverBackup)
}

// place returns the index of the first of the hint's ports that a path uses, or -1.
func (h PortHint) place(p *Path) int {
	isOnPath := func(port netip.Addr) bool { return port == p.Local.Address || port == p.Remote.Address }
	return slices.IndexFunc(h.Ports, isOnPath)
}

// order ranks some of the paths, and spreads each tier.
func order(paths []Path, some []int, link Link, best int) (ordered []int) {
	if len(some) < 2 {
		return some
	}
	for _, hint := range slices.Backward(link.Hints) { // ties go to the port that is named first
		place := func(i int) uint { return uint(hint.place(&paths[i])) } // -1 sorts last
		slices.SortStableFunc(some, func(a, b int) int { return cmp.Compare(place(a), place(b)) })
	}
	candidates := make([]Candidate, len(some))
	weights := make([]float64, len(some))
	hints := make([]Hint, len(link.Hints))
	var fastest cluster.Speed
	for _, i := range some {
		fastest = max(fastest, paths[i].Rate())
	}
	for c, i := range some {
		weights[c] = paths[i].weight()
		candidates[c] = paths[i].Candidate
		candidates[c].Slow = paths[i].IsMuchSlower(fastest)
		candidates[c].Far = paths[i].NUMA != paths[link.Home].NUMA
		for h, hint := range link.Hints {
			hints[h].Best = hint.Best
			if hint.place(&paths[i]) >= 0 {
				hints[h].Among = append(hints[h].Among, c)
			}
		}
	}
	ordered = make([]int, 0, len(some))
	for _, tier := range Rank(candidates, best, hints) {
		Spread(tier, func(c int) float64 { return weights[c] }, link.Point)
		for _, c := range tier {
			ordered = append(ordered, some[c])
		}
	}
	return ordered
}
