package main

import (
	"runtime/debug"
	"time"
)

const (
	rounds = 4
	// A switch of three nodes has about 40 steps.
	stepsToPickFrom = 50
	// longestRecovery is time for the slowest message, and then for every timeout and reminder.
	longestRecovery = 2 * time.Minute
)

// play runs one schedule: some rounds of switches among faults, a time in which the faults stay as they are, and then a
// time without faults.
func play(seed uint64, verbose bool) (w *world) {
	w = newWorld(seed, verbose)
	defer func() {
		if cause := recover(); cause != nil {
			w.failf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	for _, n := range w.nodes {
		n.start()
	}
	w.run(500 * time.Millisecond)
	w.watchLinks()

	w.trouble = []float64{0, 0.03, 0.15}[w.random.IntN(3)]
	for range rounds {
		w.round()
	}
	if w.oneIn(2) {
		w.breakCable()
	}
	w.crashIn, w.cutIn = -1, -1
	w.run(outageAfter + 2*lookEvery)

	w.logf("the faults stop")
	w.trouble = 0
	for _, n := range w.nodes {
		n.start()
	}
	w.heal()
	w.converge()
	return w
}

func (w *world) round() {
	if !w.oneIn(4) {
		w.crashIn = 1 + w.random.IntN(stepsToPickFrom)
	}
	if w.oneIn(5) {
		w.cutIn = 1 + w.random.IntN(stepsToPickFrom)
	}
	callers := []func(){w.drain, w.drain, w.drain, w.drain, w.setPorts, w.runtimeSwitch, w.emergencyStop}
	for more := true; more; more = w.oneIn(4) {
		w.After(w.upTo(50*time.Millisecond), callers[w.random.IntN(len(callers))])
	}
	faults := []func(){w.partition, w.crashAnother}
	if w.etcd != nil {
		faults = append(faults, w.stopEtcd, w.etcd.takeBackup, w.etcd.restore)
	}
	for w.oneIn(2) {
		w.After(w.upTo(200*time.Millisecond)+w.upTo(100*time.Millisecond), faults[w.random.IntN(len(faults))])
	}
	w.run(200*time.Millisecond + w.upTo(20*time.Second))
	if !w.oneIn(3) {
		w.heal()
		for _, n := range w.nodes {
			n.start()
		}
		w.run(700 * time.Millisecond)
	}
}

func (w *world) breakCable() {
	pulled := w.oneIn(2)
	w.anyNode().setCable(w.random.IntN(rails), pulled, !pulled)
}

func (w *world) crashAnother() {
	if n := w.anyNode(); n.manager != nil {
		n.crash("out of the blue")
	}
}

func (w *world) partition() {
	for _, n := range w.nodes {
		n.side = w.random.IntN(2)
		w.logf("%s is on side %d of a partition", n.name, n.side)
	}
}

func (w *world) stopEtcd() {
	w.logf("etcd stops")
	w.etcd.down = true
}

func (w *world) heal() {
	w.logf("the network heals")
	for _, n := range w.nodes {
		n.side = 0
		for rail, port := range n.Ports {
			if !port.Works() {
				n.setCable(rail, false, false)
			}
		}
	}
	if w.etcd != nil {
		w.etcd.down = false
	}
}
