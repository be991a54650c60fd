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

// A register is a model of etcd. A record without a verdict is open.
type register struct {
	*world
	records, backup map[string]api.HistoryEntry
	// A restore ends a life, and with it the requests under way. It may keep the identity.
	life, identity int
	down           bool
}

func newRegister(w *world) *register {
	return &register{world: w, records: map[string]api.HistoryEntry{}, backup: map[string]api.HistoryEntry{}}
}

// request calls work if a request gets there. Its caller may have given up by then.
func (r *register) request(n *node, work func()) {
	life := r.life
	if !r.down && n.side == 0 && !r.unlucky() {
		r.after(r.delay(), func() {
			if r.life == life {
				work()
			}
		})
	}
}

func (r *register) petition(n *node, p switchover.StoreRequest) {
	if !n.survives("before asking etcd") {
		return
	}
	answered, run := false, n.run
	answer := func(standing commit.StoreRequest, err error) {
		if !answered && n.run == run {
			answered = true
			n.onBoard(r.upTo(20*time.Millisecond), "before taking etcd's answer", func() {
				r.logf("etcd -> %s: %s is %q: error %v", n.name, p.ID, standing.Verdict, err)
				p.Then(standing, err)
			})
		}
	}
	r.after(r.upTo(time.Second)+100*time.Millisecond, func() { answer(commit.StoreRequest{}, errors.New("it does not answer")) })
	r.request(n, func() {
		if standing, err := r.rule(n, p.StoreRequest); !r.unlucky() {
			answer(standing, err)
		}
	})
}

func (r *register) rule(n *node, p commit.StoreRequest) (commit.StoreRequest, error) {
	stamp := fmt.Sprint("etcd", r.identity)
	record, known := r.records[p.ID]
	if !known && p.Verdict == "" || known && record.Verdict == "" {
		record, r.records[p.ID] = p.HistoryEntry, p.HistoryEntry
		r.logf("etcd has %s as %q from %s", p.ID, p.Verdict, n.name)
	}
	switch {
	case p.Verdict == "":
		return commit.StoreRequest{Revision: stamp}, nil
	case !known || p.Revision != stamp:
		r.seen["etcd has lost a record"]++
		return commit.StoreRequest{}, commit.ErrNoRecord
	}
	r.seen[fmt.Sprintf("etcd answers a %s's %s with %s", map[bool]string{true: "leader", false: "voter"}[p.Leader == n.name], p.Verdict, record.Verdict)]++
	return commit.StoreRequest{HistoryEntry: record}, nil
}

// publish adds the rulings that etcd lacks, as a leader's daemon does.
func (r *register) publish(n *node, history []api.HistoryEntry) {
	r.request(n, func() {
		for _, ruling := range history {
			if ruling.Leader == n.name && r.records[ruling.ID].Verdict == "" {
				r.records[ruling.ID] = ruling
			}
		}
	})
}

func (r *register) takeBackup() { r.backup = maps.Clone(r.records) }

// restore keeps etcd's identity only where the manual says that this is safe: with a backup that no switch was open in.
func (r *register) restore() {
	renamed := r.oneIn(2)
	for _, record := range r.backup {
		renamed = renamed || record.Verdict == ""
	}
	if renamed {
		r.identity++
	}
	r.logf("etcd is restored with %d records, as etcd%d", len(r.backup), r.identity)
	r.life, r.records = r.life+1, maps.Clone(r.backup)
}
