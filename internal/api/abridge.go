package api

import (
	"slices"
	"time"
)

// Truncated tells what a shortened status leaves out.
type Truncated struct {
	// Summary is that of the whole.
	Summary string `json:"summary"`
	// Links counts those that were left out.
	Links int `json:"links"`
}

// Truncate keeps the worst links, if there are more than limit, and their peers.
func (s Status) Truncate(limit int) Status {
	if len(s.Links) <= limit {
		return s
	}
	s.Truncated, s.Links = &Truncated{Summary: s.Summary(), Links: len(s.Links) - limit}, s.WorstLinks(limit)
	kept := map[string]bool{}
	for _, link := range s.Links {
		kept[link.Peer] = true
	}
	s.Peers = slices.DeleteFunc(slices.Clone(s.Peers), func(p Peer) bool { return !kept[p.Name] })
	return s
}

// CacheTTL is how long a status may serve again where it is asked for often. One takes the daemon's time, the more the more links it has.
func (s Status) CacheTTL() time.Duration {
	return time.Duration(len(s.Links)) * 100 * time.Microsecond
}
