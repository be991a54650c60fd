package api

import (
	"cmp"
	"slices"
	"time"
)

// A HistoryEntry is a switch and how it ended.
type HistoryEntry struct {
	ID     string    `json:"id"`
	Time   time.Time `json:"time"`
	Leader string    `json:"leader"`
	Owner  string    `json:"owner"`
	// UID is the user who asked, on the leader. For a group's switch, the user is part of Owner instead.
	UID     *uint32 `json:"uid,omitempty"`
	Summary string  `json:"summary"`
	// Verdict is "commit" or "abort". Refusal gives the reason for an abort.
	Verdict string   `json:"verdict"`
	Refusal *Refusal `json:"refusal,omitempty"`
}

// HistoryKept is how many switches the cluster's history has at most.
const HistoryKept = 1000

// History is the body of GET /v1/history.
type History struct {
	// Switches are oldest first.
	Switches []HistoryEntry `json:"switches"`
	// Gaps say why the history may be incomplete.
	Gaps []string `json:"gaps,omitempty"`
}

// Add merges in the entries of another node, or of etcd.
func (h *History) Add(entries []HistoryEntry) {
	all := append(append([]HistoryEntry{}, h.Switches...), entries...)
	slices.SortStableFunc(all, func(a, b HistoryEntry) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.ID, b.ID))
	})
	all = slices.CompactFunc(all, func(a, b HistoryEntry) bool { return a.ID == b.ID && a.Verdict == b.Verdict })
	h.Switches = all[max(len(all)-HistoryKept, 0):]
}
