package api

import (
	"slices"
	"strings"
)

// A Severity ranks a link's condition. A lower value is worse.
type Severity int

// The severities.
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

// Code is the severity's stable name.
func (s Severity) Code() string { return severityCodes[s] }

// String gives the severity in words, in upper case if the link needs attention.
func (s Severity) String() string {
	words := strings.ReplaceAll(s.Code(), "-", " ")
	if s < Absent {
		return strings.ToUpper(words)
	}
	return words
}

// MarshalText gives the code.
func (s Severity) MarshalText() ([]byte, error) { return []byte(s.Code()), nil }

// UnmarshalText reads a code. An unknown code, as from a later release, becomes Unprotected.
func (s *Severity) UnmarshalText(code []byte) error {
	*s = Severity(slices.Index(severityCodes, string(code)))
	if *s < 0 {
		*s = Unprotected
	}
	return nil
}

// Severity classifies the link.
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

// WorstLinks returns at most limit links, the worst first.
func (s Status) WorstLinks(limit int) []Link {
	worst := make([]Link, 0, min(limit, len(s.Links)))
	for severity := range Protected + 1 {
		for i := 0; i < len(s.Links) && len(worst) < limit; i++ {
			if s.Links[i].Severity() == severity {
				worst = append(worst, s.Links[i])
			}
		}
	}
	return worst
}
