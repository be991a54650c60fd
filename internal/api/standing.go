package api

import (
	"slices"
	"strings"
)

// A Severity is how well off a link is, the worst first.
type Severity int

// The standings.
const (
	NoPath Severity = iota
	OnHeldPort
	OnBackup
	Unprotected
	Absent
	Protected
	// NoLink stands where a port has no link to a peer.
	NoLink
)

var severityCodes = []string{"no-path", "on-held-port", "on-backup", "unprotected", "absent", "protected", "no-link"}

// Code is the standing's stable name.
func (s Severity) Code() string { return severityCodes[s] }

// String shouts those that need attention.
func (s Severity) String() string {
	words := strings.ReplaceAll(s.Code(), "-", " ")
	if s < Absent {
		return strings.ToUpper(words)
	}
	return words
}

// MarshalText gives the code.
func (s Severity) MarshalText() ([]byte, error) { return []byte(s.Code()), nil }

// UnmarshalText takes a later release's code for a link that is not protected.
func (s *Severity) UnmarshalText(code []byte) error {
	if *s = Severity(slices.Index(severityCodes, string(code))); *s < 0 {
		*s = Unprotected
	}
	return nil
}

// Severity sums the link up.
func (l Link) Severity() Severity {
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
			if s.Links[i].Severity() == standing {
				worst = append(worst, s.Links[i])
			}
		}
	}
	return worst
}
