package commit

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
)

// historyKept is how many switches a node remembers, of those that it led or voted on.
const historyKept = 64

// recordHistoryAfter delays the history's write, so that the writes that a switch waits for go first.
const recordHistoryAfter = 50 * time.Millisecond

// heading returns the proposal's history entry, without a decision.
func (p *Proposal) heading() api.HistoryEntry {
	return api.HistoryEntry{ID: p.ID, Time: p.Since, Leader: p.Leader, Owner: p.Owner, UID: p.UID, Summary: p.Summary}
}

func historyEntryOf(heading api.HistoryEntry, decision Decision, why *api.Refusal) api.HistoryEntry {
	heading.Verdict = string(decision)
	if decision == Abort {
		heading.Refusal = why
	}
	return heading
}

func (rec CoordinatorRecord) historyEntry() api.HistoryEntry {
	return historyEntryOf(rec.Heading, rec.Decision, rec.Refusal)
}

func (r *Records) remember(entry api.HistoryEntry) {
	isSame := func(other api.HistoryEntry) bool { return other.ID == entry.ID }
	if entry.ID != "" && !slices.ContainsFunc(r.History, isSame) {
		r.History = slices.Concat(r.History[max(len(r.History)+1-historyKept, 0):], []api.HistoryEntry{entry})
	}
}

// recordHistory adds an entry and does not wait for the disk. At worst a crash loses the entry.
func (n *Node) recordHistory(entry api.HistoryEntry) {
	n.records.remember(entry)
	n.queue.After(recordHistoryAfter, func() { n.host.Save(func(error) {}) })
}

// HistoryEntries returns this node's part of the history. The list is never changed in place.
func (n *Node) HistoryEntries() []api.HistoryEntry { return n.records.History }
