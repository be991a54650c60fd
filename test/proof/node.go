package main

import (
	"cmp"
	"errors"
	"maps"
	"time"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/support/schedule"
	"github.com/nicd/nicd/linkstate"
)

const switchTimeout = 2 * time.Second

// A node does for its board and its engine what the daemon would.
type node struct {
	*world
	name string
	rank uint32
	view *cluster.View
	// side is that of a partition, which parts the agreement's messages and leaves the links alone.
	side int
	// disturbed is when a cable or the daemon last changed.
	disturbed time.Time

	// These outlive a crash.
	disk    switchover.Records
	steered map[cluster.LinkID]cluster.Forwarding
	run     int

	board    *switchover.Manager // nil while the daemon is down
	engine   *failover.Engine
	evidence []linkstate.Evidence
	tallies  []failover.SampleCounts
	met      map[int]int // the latest run of each peer
	wakes    time.Time
	// doubts are the switches that it has voted on, and owed counts the callers who wait for an answer.
	doubts []string
	owed   int
}

func newNode(w *world, view *cluster.View, rank uint32) *node {
	n := &node{world: w, name: view.Self.Name, rank: rank, view: view, steered: map[cluster.LinkID]cluster.Forwarding{}}
	for rail, port := range view.Self.Ports {
		w.cables[port.Address] = &cable{node: n, rail: rail}
	}
	return n
}

func (n *node) start() {
	if n.board != nil {
		return
	}
	n.logf("%s starts", n.name)
	n.run, n.disturbed, n.met, n.wakes, n.doubts, n.owed = n.run+1, n.now, map[int]int{}, time.Time{}, nil, 0
	n.evidence, n.tallies = make([]linkstate.Evidence, len(n.view.Paths)), make([]failover.SampleCounts, len(n.view.Paths))
	n.engine = failover.New(n.now, n.view, failover.Settings{
		Silence: 6 * time.Millisecond, HoldDown: 200 * time.Millisecond, AutoFailback: true,
		Evidence:     func(path cluster.PathID) linkstate.Evidence { return take(&n.evidence[path]) },
		SampleCounts: func(path cluster.PathID, _ time.Duration) failover.SampleCounts { return take(&n.tallies[path]) },
	}, n.ports(), maps.Clone(n.steered))
	settings := switchover.Settings{DefaultGroup: n.ranks, Timeout: switchTimeout, Salt: n.random.Uint32(), HasStore: n.etcd != nil}
	n.board = switchover.New(n.now, n.view, n.engine, settings, throughJSON(n.disk))
	n.turn(func() { n.board.Do(n.attachVoter) })
}

func (n *node) crash(when string) {
	n.logf("%s crashes %s", n.name, when)
	n.board, n.disturbed = nil, n.now
	n.seen["crash "+when]++
	if !n.oneIn(4) { // otherwise it stays down until the faults stop
		n.after(n.upTo(10*time.Second), n.start)
	}
}

// survives marks a step, at which the schedule may crash the node or break a cable.
func (n *node) survives(step string) bool {
	if n.board == nil {
		return false
	}
	if n.cutIn--; n.cutIn == 0 {
		n.seen["link fault in mid-switch"]++
		n.after(0, n.breakCable)
	}
	if n.etcd != nil && n.oneIn(200) {
		n.etcd.takeBackup()
	}
	if n.crashIn--; n.crashIn == 0 {
		if n.crash(step); n.etcd != nil && n.oneIn(2) { // while others are in doubt is the worst time for it
			n.after(n.upTo(8*time.Second), n.etcd.restore)
		}
	}
	return n.board != nil
}

// later takes a turn after a while, unless the daemon has stopped meanwhile.
func (n *node) later(d time.Duration, event func()) {
	run := n.run
	n.after(d, func() {
		if n.run == run {
			n.turn(event)
		}
	})
}

// onBoard is later for an event that is a step of its own.
func (n *node) onBoard(d time.Duration, step string, work func()) {
	n.later(d, func() {
		if n.survives(step) {
			n.board.Do(work)
		}
	})
}

func (n *node) turn(event func()) {
	if n.board == nil {
		return
	}
	event()
	for worked := true; worked && n.board != nil; {
		n.stepEngine()
		if worked = n.board.Run(n.now); worked {
			n.carryOut(n.board.Take())
		}
	}
	if n.board == nil {
		return
	}
	if due := schedule.Earliest(n.engine.Due(), n.board.Due()); !due.IsZero() && (n.wakes.IsZero() || due.Before(n.wakes)) {
		n.wakes = due
		n.after(due.Sub(n.now), func() {
			if n.wakes.Equal(due) {
				n.wakes = time.Time{}
				n.turn(func() {})
			}
		})
	}
}

func (n *node) carryOut(work switchover.Work) {
	n.hear(work.Events)
	n.noteVerdicts(work.Events)
	if work.Save != nil {
		n.save(*work.Save)
	}
	for _, p := range work.StoreRequests {
		n.etcd.petition(n, p)
	}
	for _, letter := range work.Messages {
		if n.survives("before sending " + describe(letter.Message)) {
			n.send(n.named(letter.To), letter.Message)
		}
	}
}

func (n *node) hear(events []api.Event) {
	for _, event := range events {
		n.logf("%s logs %s: %s", n.name, event.Type, event.Message)
		if n.seen["logged "+string(event.Type)]++; event.Type == api.EventSplit {
			n.failf("split: %s has logged one", n.name)
		}
	}
}

// save may fail, and a write that fails may have been made all the same.
func (n *node) save(records switchover.Records) {
	if n.etcd != nil {
		n.etcd.publish(n, records.History)
	}
	n.onBoard(n.delay(), "before a write", func() {
		var err error
		if n.unlucky() {
			err = errors.New("disk full")
		}
		if err == nil || n.oneIn(3) {
			n.disk = records
		}
		n.logf("%s writes %d votes, %d outcomes and %d decisions: error %v", n.name, len(records.Votes), len(records.Outcomes), len(records.Decisions), err)
		n.onBoard(n.upTo(time.Millisecond), "after a write", func() { n.board.Saved(err) })
	})
}

func describe(m commit.Message) string {
	if m.Answer != nil {
		return "the answer to " + string(m.Step)
	}
	return string(m.Step)
}

func (n *node) send(to *node, m commit.Message) {
	n.noteLetter(n, to, m)
	if to.board == nil || !n.reaches(to) {
		if n.oneIn(2) { // otherwise it is as silent as a machine without power
			n.later(n.delay(), func() { n.board.Do(func() { n.board.Commit.Unreachable(to.name, "no connection") }) })
		}
		return
	}
	for again := !n.unlucky(); again; again = n.unlucky() {
		to.onBoard(n.delay(), "before taking "+describe(m), func() {
			if n.verbose {
				n.logf("%s -> %s: %s %s %s %+v", n.name, to.name, describe(m), m.ID, m.Decision, cmp.Or(m.Answer, &commit.Answer{}).Refusal)
			}
			to.board.Commit.Receive(n.name, throughJSON(m))
		})
	}
}

// take returns a value and clears it, as the kernel's records are cleared when they are read.
func take[T any](record *T) T {
	var zero T
	value := *record
	*record = zero
	return value
}
