package main

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
)

// An etcdModel stands for etcd as the decision store. A record without a decision is open.
type etcdModel struct {
	*world
	records, backup map[string]api.HistoryEntry
	// restores counts the restores from backup. Each one drops the requests under way.
	restores int
	// identity is the cluster's id, which a restore may keep.
	identity int
	down     bool
}

func newEtcdModel(w *world) *etcdModel {
	return &etcdModel{world: w, records: map[string]api.HistoryEntry{}, backup: map[string]api.HistoryEntry{}}
}

// request calls work if the node's request reaches etcd. The node may have given up by then.
func (e *etcdModel) deliver(n *node, work func()) {
	restores := e.restores
	if !e.down && n.side == 0 && !e.unlucky() {
		e.After(e.delay(), func() {
			if e.restores == restores {
				work()
			}
		})
	}
}

func (e *etcdModel) ask(n *node, request switchover.StoreRequest) {
	if e.changeSets[request.Summary].IsPause() {
		e.failf("emergency stop: %s has asked etcd about switch %s", n.name, request.ID)
	}
	if !n.survives("before asking etcd") {
		return
	}
	answered, run := false, n.run
	answer := func(standing commit.StoreRequest, err error) {
		if !answered && n.run == run {
			answered = true
			n.withManager(e.upTo(20*time.Millisecond), "before taking etcd's answer", func() {
				e.logf("etcd -> %s: %s is %q: error %v", n.name, request.ID, standing.Verdict, err)
				request.Then(standing, err)
			})
		}
	}
	timeout := e.upTo(time.Second) + 100*time.Millisecond
	e.After(timeout, func() { answer(commit.StoreRequest{}, errors.New("it does not answer")) })
	e.deliver(n, func() {
		standing, err := e.apply(n, request.StoreRequest)
		if !e.unlucky() {
			answer(standing, err)
		}
	})
}

func (e *etcdModel) apply(n *node, request commit.StoreRequest) (commit.StoreRequest, error) {
	storeID := fmt.Sprint("etcd", e.identity)
	record, known := e.records[request.ID]
	if !known && request.Verdict == "" || known && record.Verdict == "" {
		record = request.HistoryEntry
		e.records[request.ID] = record
		e.logf("etcd has %s as %q from %s", request.ID, request.Verdict, n.name)
	}
	switch {
	case request.Verdict == "":
		return commit.StoreRequest{StoreID: storeID}, nil
	case !known || request.StoreID != storeID:
		e.seen["etcd has lost a record"]++
		return commit.StoreRequest{}, commit.ErrNoRecord
	}
	role := "voter"
	if request.Leader == n.name {
		role = "leader"
	}
	e.seen[fmt.Sprintf("etcd answers a %s's %s with %s", role, request.Verdict, record.Verdict)]++
	return commit.StoreRequest{HistoryEntry: record}, nil
}

// publish adds the history entries that etcd lacks, as a leader's daemon does.
func (e *etcdModel) publish(n *node, history []api.HistoryEntry) {
	e.deliver(n, func() {
		for _, entry := range history {
			if entry.Leader == n.name && e.records[entry.ID].Verdict == "" {
				e.records[entry.ID] = entry
			}
		}
	})
}

func (e *etcdModel) takeBackup() { e.backup = maps.Clone(e.records) }

// restore goes back to the backup. It keeps etcd's identity only where the manual says that this is safe: when no
// switch was open in the backup.
func (e *etcdModel) restore() {
	renamed := e.oneIn(2)
	for _, record := range e.backup {
		renamed = renamed || record.Verdict == ""
	}
	if renamed {
		e.identity++
	}
	e.logf("etcd is restored with %d records, as etcd%d", len(e.backup), e.identity)
	e.restores++
	e.records = maps.Clone(e.backup)
}
