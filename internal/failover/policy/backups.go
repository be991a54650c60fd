package policy

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/cluster"
)

// A Path is a pair of ports between two nodes, and what is known of it.
type Path struct {
	Local, Remote *cluster.Port
	// Speed is the lesser of those that the two kernels report, or zero.
	Speed cluster.Speed
	// NUMA gives the two ports' NUMA nodes, counted from 1, or zero.
	NUMA [2]int
	Candidate
}

// weight is the lesser that is configured at either end, or else the speed in Gbit/s.
func (p *Path) weight() float64 {
	if weight := lesser(p.Local.Weight, p.Remote.Weight); weight > 0 {
		return float64(weight)
	}
	return float64(cmp.Or(p.Rate(), cluster.Gbit)) / float64(cluster.Gbit)
}

// Rate is the path's speed as configured or else as reported, or zero.
func (p *Path) Rate() cluster.Speed { return cmp.Or(lesser(p.Local.Speed, p.Remote.Speed), p.Speed) }

// IsMuchSlower reports whether a path has under a quarter of some speed, and no weight says to use it anyway.
func (p *Path) IsMuchSlower(than cluster.Speed) bool {
	return p.Rate() != 0 && 4*p.Rate() < than && lesser(p.Local.Weight, p.Remote.Weight) == 0
}

// lesser ignores a zero.
func lesser[T ~int | ~int64](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// A PortHint asks for the best few of the paths that use any of some ports.
type PortHint struct {
	Ports []netip.Addr
	Best  int
}

// A Link is one whose backups are to be chosen.
type Link struct {
	// Home is an index into the paths between the link's two nodes.
	Home  int
	Point float64
	Hints []PortHint
}

// Backups returns the indexes of the paths that a link may take besides its home, best first. Best is Rank's k.
func Backups(paths []Path, link Link, best int) []int {
	home := &paths[link.Home]
	// Where one end can move alone, such paths come first, and the two kinds in turn, so that a fault of either port is covered.
	var movesLocal, movesRemote, movesBoth []int
	for step := 1; step < len(paths); step++ {
		i := (link.Home + step) % len(paths) // so that different rails lean on different neighbours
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
	// A port may have several links to one peer, which then share out the points between them.
	among := func(siblings []int) Link {
		before := len(slices.DeleteFunc(slices.Clone(siblings), func(i int) bool { return i > link.Home }))
		return Link{link.Home, (link.Point + float64(before)) / float64(len(siblings)+1), link.Hints}
	}
	movesLocal, movesRemote = order(paths, movesLocal, among(movesRemote), best), order(paths, movesRemote, among(movesLocal), best)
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

// putSlowLast spares the paths that a hint names.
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

func (p *Path) mayCarry(home *Path) bool {
	return p.Local.Address.Is4() == home.Local.Address.Is4() &&
		(p.Local == home.Local || !p.Local.NeverBackup) && (p.Remote == home.Remote || !p.Remote.NeverBackup)
}

func (h PortHint) place(p *Path) int {
	return slices.IndexFunc(h.Ports, func(port netip.Addr) bool { return port == p.Local.Address || port == p.Remote.Address })
}

// order ranks some of the paths, and spreads each tier.
func order(paths []Path, some []int, link Link, best int) (ordered []int) {
	if len(some) < 2 {
		return some
	}
	for _, hint := range slices.Backward(link.Hints) { // ties go to the port that is named first
		slices.SortStableFunc(some, func(a, b int) int { return cmp.Compare(uint(hint.place(&paths[a])), uint(hint.place(&paths[b]))) })
	}
	candidates, weights, hints := make([]Candidate, len(some)), make([]float64, len(some)), make([]Hint, len(link.Hints))
	var fastest cluster.Speed
	for _, i := range some {
		fastest = max(fastest, paths[i].Rate())
	}
	for c, i := range some {
		candidates[c], weights[c] = paths[i].Candidate, paths[i].weight()
		candidates[c].Slow = paths[i].IsMuchSlower(fastest)
		candidates[c].Far = paths[i].NUMA != paths[link.Home].NUMA
		for h, hint := range link.Hints {
			if hints[h].Best = hint.Best; hint.place(&paths[i]) >= 0 {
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
