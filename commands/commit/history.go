package commit

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
)

// historyKept is a node's share of the history: the latest switches that it led or voted on.
const historyKept = 64

// recordHistoryAfter lets the writes that a switch waits for go first.
const recordHistoryAfter = 50 * time.Millisecond

// heading is a ruling without its verdict.
func (p *Proposal) heading() api.HistoryEntry {
	return api.HistoryEntry{ID: p.ID, Time: p.Since, Leader: p.Leader, Owner: p.Owner, UID: p.UID, Summary: p.Summary}
}

func historyEntryOf(heading api.HistoryEntry, verdict Decision, why *api.Refusal) api.HistoryEntry {
	if heading.Verdict = string(verdict); verdict == Abort {
		heading.Refusal = why
	}
	return heading
}

func (d CoordinatorRecord) historyEntry() api.HistoryEntry {
	return historyEntryOf(d.Heading, d.Decision, d.Refusal)
}

func (r *Records) remember(ruling api.HistoryEntry) {
	if ruling.ID != "" && !slices.ContainsFunc(r.History, func(other api.HistoryEntry) bool { return other.ID == ruling.ID }) {
		r.History = slices.Concat(r.History[max(len(r.History)+1-historyKept, 0):], []api.HistoryEntry{ruling})
	}
}

// recordHistory has nothing wait for the disk. A crash costs the history a line at worst.
func (n *Node) recordHistory(ruling api.HistoryEntry) {
	n.records.remember(ruling)
	n.queue.After(recordHistoryAfter, func() { n.host.Save(func(error) {}) })
}

// HistoryEntries returns this node's share of the history. It is never changed in place.
func (n *Node) HistoryEntries() []api.HistoryEntry { return n.records.History }
