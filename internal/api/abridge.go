package api

import "slices"

// A Standing is how well off a link is, the worst first.
type Standing int

// The standings.
const (
	NoPath Standing = iota
	OnHeldPort
	OnBackup
	Unprotected
	Absent
	Protected
)

func (s Standing) String() string {
	return [...]string{"NO PATH", "ON HELD PORT", "ON BACKUP", "UNPROTECTED", "absent", "protected"}[s]
}

// Standing sums the link up.
func (l Link) Standing() Standing {
	switch {
	case l.State == StateDown:
		return NoPath
	case l.State == StateAbsent:
		return Absent
	case l.Code == CodeHoldYielded:
		return OnHeldPort
	case l.OnBackup:
		return OnBackup
	case !l.Protected:
		return Unprotected
	default:
		return Protected
	}
}

// WorstLinks returns at most limit links, by their standing.
func (s Status) WorstLinks(limit int) []Link {
	worst := make([]Link, 0, min(limit, len(s.Links)))
	for standing := range Protected + 1 {
		for i := 0; i < len(s.Links) && len(worst) < limit; i++ {
			if s.Links[i].Standing() == standing {
				worst = append(worst, s.Links[i])
			}
		}
	}
	return worst
}

// Abridged tells what a shortened status leaves out.
type Abridged struct {
	// Summary is that of the whole.
	Summary string `json:"summary"`
	// Links counts those that were left out.
	Links int `json:"links"`
}

// Abridge keeps the worst links, if there are more than limit, and their peers.
func (s Status) Abridge(limit int) Status {
	if len(s.Links) <= limit {
		return s
	}
	s.Abridged, s.Links = &Abridged{Summary: s.Summary(), Links: len(s.Links) - limit}, s.WorstLinks(limit)
	kept := map[string]bool{}
	for _, link := range s.Links {
		kept[link.Peer] = true
	}
	s.Peers = slices.DeleteFunc(slices.Clone(s.Peers), func(p Peer) bool { return !kept[p.Name] })
	return s
}
