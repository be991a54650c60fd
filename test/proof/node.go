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

// A node does for its manager and its engine what the daemon would.
type node struct {
	*world
	name string
	rank uint32
	view *cluster.View
	// side is the node's side of a partition. A partition stops the two-phase commit's messages, but not the links.
	side int
	// disturbed is when a cable or the daemon last changed.
	disturbed time.Time

	// These outlive a crash.
	disk    switchover.Records
	steered map[cluster.LinkID]cluster.Forwarding
	run     int

	manager      *switchover.Manager // nil while the daemon is down
	engine       *failover.Engine
	evidence     []linkstate.Evidence
	sampleCounts []failover.SampleCounts
	met          map[int]int // the latest run of each peer
	wakes        time.Time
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
	if n.manager != nil {
		return
	}
	n.logf("%s starts", n.name)
	n.run++
	n.disturbed = n.now
	n.met = map[int]int{}
	n.wakes = time.Time{}
	n.doubts = nil
	n.owed = 0
	n.evidence = make([]linkstate.Evidence, len(n.view.Paths))
	n.sampleCounts = make([]failover.SampleCounts, len(n.view.Paths))
	n.engine = failover.New(n.now, n.view, failover.Settings{
		Silence: 6 * time.Millisecond, HoldDown: 200 * time.Millisecond, AutoFailback: true,
		Evidence: func(path cluster.PathID) linkstate.Evidence { return take(&n.evidence[path]) },
		SampleCounts: func(path cluster.PathID, _ time.Duration) failover.SampleCounts {
			return take(&n.sampleCounts[path])
		},
	}, n.ports(), maps.Clone(n.steered))
	settings := switchover.Settings{
		DefaultGroup: n.ranks, Timeout: switchTimeout, Salt: n.random.Uint32(), HasStore: n.etcd != nil,
	}
	n.manager = switchover.New(n.now, n.view, n.engine, settings, throughJSON(n.disk))
	n.handle(func() { n.manager.Do(n.attachVoter) })
}

func (n *node) crash(when string) {
	n.logf("%s crashes %s", n.name, when)
	n.manager = nil
	n.disturbed = n.now
	n.seen["crash "+when]++
	if !n.oneIn(4) { // otherwise it stays down until the faults stop
		n.after(n.upTo(10*time.Second), n.start)
	}
}

// survives marks a step, at which the schedule may crash the node or break a cable.
func (n *node) survives(step string) bool {
	if n.manager == nil {
		return false
	}
	n.cutIn--
	if n.cutIn == 0 {
		n.seen["link fault in mid-switch"]++
		n.after(0, n.breakCable)
	}
	if n.etcd != nil && n.oneIn(200) {
		n.etcd.takeBackup()
	}
	n.crashIn--
	if n.crashIn == 0 {
		n.crash(step)
		if n.etcd != nil && n.oneIn(2) { // a restore does most harm while other nodes are in doubt
			n.after(n.upTo(8*time.Second), n.etcd.restore)
		}
	}
	return n.manager != nil
}

// later handles an event after a delay, unless the daemon has stopped meanwhile.
func (n *node) later(d time.Duration, event func()) {
	run := n.run
	n.after(d, func() {
		if n.run == run {
			n.handle(event)
		}
	})
}

// withManager gives the manager work after a delay. The schedule may crash the node just before, at the named step.
func (n *node) withManager(d time.Duration, step string, work func()) {
	n.later(d, func() {
		if n.survives(step) {
			n.manager.Do(work)
		}
	})
}

func (n *node) handle(event func()) {
	if n.manager == nil {
		return
	}
	event()
	for worked := true; worked && n.manager != nil; {
		n.stepEngine()
		worked = n.manager.Run(n.now)
		if worked {
			n.carryOut(n.manager.Take())
		}
	}
	if n.manager == nil {
		return
	}
	due := schedule.Earliest(n.engine.Due(), n.manager.Due())
	if !due.IsZero() && (n.wakes.IsZero() || due.Before(n.wakes)) {
		n.wakes = due
		n.after(due.Sub(n.now), func() {
			if n.wakes.Equal(due) {
				n.wakes = time.Time{}
				n.handle(func() {})
			}
		})
	}
}

func (n *node) carryOut(work switchover.Work) {
	n.logEvents(work.Events)
	n.noteDecisions(work.Events)
	if work.Save != nil {
		n.save(*work.Save)
	}
	for _, request := range work.StoreRequests {
		n.etcd.ask(n, request)
	}
	for _, message := range work.Messages {
		if n.survives("before sending " + describe(message.Message)) {
			n.send(n.named(message.To), message.Message)
		}
	}
}

func (n *node) logEvents(events []api.Event) {
	for _, event := range events {
		n.logf("%s logs %s: %s", n.name, event.Type, event.Message)
		n.seen["logged "+string(event.Type)]++
		if event.Type == api.EventSplit {
			n.failf("split: %s has logged one", n.name)
		}
	}
}

// save may fail, and a write that fails may have been made all the same.
func (n *node) save(records switchover.Records) {
	if n.etcd != nil {
		n.etcd.publish(n, records.History)
	}
	n.withManager(n.delay(), "before a write", func() {
		var err error
		if n.unlucky() {
			err = errors.New("disk full")
		}
		if err == nil || n.oneIn(3) {
			n.disk = records
		}
		n.logf("%s writes %d votes, %d outcomes and %d decisions: error %v",
			n.name, len(records.Votes), len(records.Outcomes), len(records.Decisions), err)
		n.withManager(n.upTo(time.Millisecond), "after a write", func() { n.manager.Saved(err) })
	})
}

func describe(m commit.Message) string {
	if m.Answer != nil {
		return "the answer to " + string(m.Step)
	}
	return string(m.Step)
}

func (n *node) send(to *node, m commit.Message) {
	n.noteMessage(n, to, m)
	if to.manager == nil || !n.reaches(to) {
		if n.oneIn(2) { // otherwise it is as silent as a machine without power
			unreachable := func() { n.manager.Commit.Unreachable(to.name, "no connection") }
			n.later(n.delay(), func() { n.manager.Do(unreachable) })
		}
		return
	}
	for again := !n.unlucky(); again; again = n.unlucky() {
		to.withManager(n.delay(), "before taking "+describe(m), func() {
			if n.verbose {
				refusal := cmp.Or(m.Answer, &commit.Answer{}).Refusal
				n.logf("%s -> %s: %s %s %s %+v", n.name, to.name, describe(m), m.ID, m.Decision, refusal)
			}
			to.manager.Commit.Receive(n.name, throughJSON(m))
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
