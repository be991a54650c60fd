package main

import (
	"cmp"
	"errors"
	"time"

	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/commands/switchover"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/sim/network"
	"github.com/nicd/nicd/internal/support/schedule"
)

const switchTimeout = 2 * time.Second

// A node does for its manager and its engine what the daemon would.
type node struct {
	*world
	*network.Node
	name   string
	rank   uint32
	config *cluster.View
	// side is the node's side of a partition. A partition stops the two-phase commit's messages, but not the links.
	side int
	// disturbed is when a cable or the daemon last changed.
	disturbed time.Time

	// These outlive a crash.
	disk switchover.Records
	run  int

	manager *switchover.Manager // nil while the daemon is down
	// doubts are the switches that it has voted on, and owed counts the callers who wait for an answer.
	doubts []string
	owed   int
}

func newNode(w *world, host *network.Node, name string, rank uint32) *node {
	n := &node{world: w, Node: host, name: name, rank: rank}
	n.OnWork = func(work failover.Work) { n.manager.Report(work.Reports) }
	n.OnDone = n.logEvents
	n.Loop = n.finishEvent
	return n
}

func (n *node) start() {
	if n.manager != nil {
		return
	}
	n.logf("%s starts", n.name)
	n.run++
	n.disturbed = n.Now()
	n.doubts = nil
	n.owed = 0
	n.Start(n.config, failover.Settings{
		Silence: 6 * time.Millisecond, HoldDown: 200 * time.Millisecond, AutoFailback: true,
	})
	settings := switchover.Settings{
		DefaultGroup: n.ranks, Timeout: switchTimeout, Salt: n.random.Uint32(), HasStore: n.etcd != nil,
	}
	n.manager = switchover.New(n.Now(), n.View, n.Engine, settings, throughJSON(n.disk))
	n.handle(func() { n.manager.Do(n.attachVoter) })
}

func (n *node) crash(when string) {
	n.logf("%s crashes %s", n.name, when)
	n.noteLostPauses()
	n.manager = nil
	n.Stop()
	n.disturbed = n.Now()
	n.seen["crash "+when]++
	if !n.oneIn(4) { // otherwise it stays down until the faults stop
		n.After(n.upTo(10*time.Second), n.start)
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
		n.After(0, n.breakCable)
	}
	if n.etcd != nil && n.oneIn(200) {
		n.etcd.takeBackup()
	}
	n.crashIn--
	if n.crashIn == 0 {
		n.crash(step)
		if n.etcd != nil && n.oneIn(2) { // a restore does most harm while other nodes are in doubt
			n.After(n.upTo(8*time.Second), n.etcd.restore)
		}
	}
	return n.manager != nil
}

// later handles an event after a delay, unless the daemon has stopped meanwhile.
func (n *node) later(d time.Duration, event func()) {
	run := n.run
	n.After(d, func() {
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
	n.finishEvent()
}

// finishEvent runs the engine and the manager until neither has work.
func (n *node) finishEvent() {
	for worked := true; worked && n.manager != nil; {
		n.Step()
		worked = n.manager.Run(n.Now())
		if worked {
			n.carryOut(n.manager.Take())
		}
	}
	if n.manager != nil {
		n.WakeBy(schedule.Earliest(n.Engine.Due(), n.manager.Due()))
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
		if event.Type == api.EventSplit && !n.isAboutLostPause(event) {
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
