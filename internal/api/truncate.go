package api

import (
	"slices"
	"time"
)

// Truncated tells what a shortened status leaves out.
type Truncated struct {
	// Summary is the summary of the whole status.
	Summary string `json:"summary"`
	// Links counts the links that were left out.
	Links int `json:"links"`
}

// Truncate keeps at most limit links, the worst, and only the peers of those links.
func (s Status) Truncate(limit int) Status {
	if len(s.Links) <= limit {
		return s
	}
	s.Truncated = &Truncated{Summary: s.Summary(), Links: len(s.Links) - limit}
	s.Links = s.WorstLinks(limit)
	kept := map[string]bool{}
	for _, link := range s.Links {
		kept[link.Peer] = true
	}
	s.Peers = slices.DeleteFunc(slices.Clone(s.Peers), func(p Peer) bool { return !kept[p.Name] })
	return s
}

// CacheTTL is how long a status may be reused for frequent requests. The time grows with the number of links, as does
// the cost of building a status.
func (s Status) CacheTTL() time.Duration {
	return time.Duration(len(s.Links)) * 100 * time.Microsecond
}
