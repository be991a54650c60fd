package main

import (
	"slices"
	"strings"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/api"
)

func (n *node) isPaused() bool { return n.manager != nil && n.manager.Records().Pause != nil }

func (w *world) stillPaused() string {
	if slices.ContainsFunc(w.nodes, (*node).isPaused) {
		return "no convergence: a node is still paused"
	}
	return ""
}

func (w *world) splitPause() string {
	if slices.ContainsFunc(w.nodes, func(n *node) bool { return n.isPaused() != w.nodes[0].isPaused() }) {
		return "split: only some nodes are paused"
	}
	return ""
}

func (w *world) notePauseAnswer(result api.SwitchResult, refusal *api.Refusal) {
	if refusal != nil && (refusal.Code == api.CodeBusy || strings.Contains(refusal.Message, "is in doubt")) {
		w.failf("blocked: an emergency stop was refused: %s", refusal.Message)
	}
	if refusal == nil && result.Changed && w.etcd != nil && w.etcd.down {
		w.seen["an emergency stop while etcd is down"]++
	}
}

// noteLostPauses marks the pauses whose commit a crashing leader has announced and has not stored. Only those may
// get two verdicts, because a pause goes on when its leader's disk fails or is slow.
func (n *node) noteLostPauses() {
	for _, rec := range n.manager.Records().Decisions {
		isCommit := func(d commit.CoordinatorRecord) bool { return d.ID == rec.ID && d.Decision == commit.Commit }
		isEntry := func(entry api.HistoryEntry) bool { return entry.ID == rec.ID }
		isPause := n.changeSets[rec.Heading.Summary].IsPause()
		isAnnounced := isCommit(rec) && slices.ContainsFunc(n.manager.Commit.HistoryEntries(), isEntry)
		if isPause && isAnnounced && !slices.ContainsFunc(n.disk.Decisions, isCommit) {
			n.observed(rec.ID).isLostPause = true
			n.seen["a leader has lost the commit of a pause"]++
		}
	}
}

func (c *checker) isAboutLostPause(event api.Event) bool {
	id, _, _ := strings.Cut(strings.TrimPrefix(event.Message, "switch "), " ")
	return c.observed(id).isLostPause
}
