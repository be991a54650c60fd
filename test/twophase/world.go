package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/sim/network"
	"github.com/nicd/nicd/internal/sim/simtest"
)

const (
	rails     = 2
	wireDelay = 50 * time.Microsecond
)

var epoch = time.Unix(1<<30, 0).UTC()

// A world is a few nodes, and a model of all that lies outside their deciding code.
type world struct {
	*network.Network
	random *rand.Rand

	nodes []*node
	ranks *cluster.Group
	// etcd is nil in the built-in mode.
	etcd *etcdModel

	// trouble is the chance that a message is lost, repeated or held up, or that a write fails.
	trouble float64
	// crashIn counts steps down to the next crash. Below zero there is none.
	crashIn int
	// cutIn does the same for a link fault, so that it falls in mid-switch.
	cutIn int

	checker
	verbose    bool
	transcript strings.Builder
	seen       map[string]int
}

func newWorld(seed uint64, verbose bool) *world {
	w := &world{
		Network: network.New(epoch, wireDelay), random: rand.New(rand.NewPCG(seed, 0)),
		crashIn: -1, cutIn: -1, checker: newChecker(), verbose: verbose, seen: map[string]int{},
	}
	if seed%2 == 0 {
		w.etcd = newEtcdModel(w)
	}
	w.Transit = func(frame network.Frame) (time.Duration, bool) {
		isLost := frame.Kind == network.Message && w.unlucky() && w.oneIn(4)
		return 0, !isLost
	}
	var (
		config []cluster.Node
		ranks  []netip.Addr
	)
	fabric := []simtest.Fabric{simtest.Rails, simtest.Routed}[w.random.IntN(2)]
	for rank := range 3 + w.random.IntN(4)/3 {
		entry, host := simtest.Add(w.Network, fabric, rank, rails)
		config = append(config, entry)
		ranks = append(ranks, entry.Ports[0].Address)
		w.nodes = append(w.nodes, newNode(w, host, entry.Name, uint32(rank)))
	}
	w.ranks = cluster.NewGroup(cluster.DefaultGroup, ranks)
	for _, n := range w.nodes {
		n.config, _ = cluster.NewView(config, n.name)
	}
	return w
}

// run lets time pass, and stops at the first violation.
func (w *world) run(d time.Duration) {
	const mostAtOnce = 100_000
	end := w.Now().Add(d)
	for atOnce, last := 0, w.Now(); w.violation == "" && w.Advance(end); atOnce++ {
		if w.Now().After(last) {
			last = w.Now()
			atOnce = 0
		} else if atOnce > mostAtOnce {
			w.failf("the nodes are spinning")
		}
	}
}

func (w *world) unlucky() bool        { return w.random.Float64() < w.trouble }
func (w *world) oneIn(n int) bool     { return w.random.IntN(n) == 0 }
func (w *world) anyNode() *node       { return w.nodes[w.random.IntN(len(w.nodes))] }
func (w *world) named(s string) *node { return w.nodes[s[0]-'a'] }

// upTo returns a random time of at most most. Each order of magnitude is as likely, over a factor of a thousand.
func (w *world) upTo(most time.Duration) time.Duration {
	return 1 + time.Duration(w.random.Int64N(int64(most>>w.random.IntN(10))))
}

// delay returns how long a message or a write takes.
func (w *world) delay() time.Duration {
	if w.unlucky() && w.oneIn(2) {
		return w.upTo(8 * time.Second)
	}
	return w.upTo(20 * time.Millisecond)
}

func (w *world) logf(format string, args ...any) {
	if w.verbose {
		fmt.Fprintf(&w.transcript, "%10.4f  %s\n", w.Now().Sub(epoch).Seconds(), fmt.Sprintf(format, args...))
	}
}

// throughJSON returns a value as it would come back from the wire or the disk.
func throughJSON[T any](value T) (again T) {
	content, _ := json.Marshal(value)
	if err := json.Unmarshal(content, &again); err != nil {
		panic(err)
	}
	return again
}
