package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/cluster"
)

const rails = 2

var epoch = time.Unix(1<<30, 0).UTC()

// A world is a few nodes, and a model of all that lies outside their deciding code.
type world struct {
	random *rand.Rand
	now    time.Time
	timers []timer // in order of time

	nodes  []*node
	cables map[netip.Addr]*cable
	ranks  *cluster.Group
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

type timer struct {
	at   time.Time
	fire func()
}

func newWorld(seed uint64, verbose bool) *world {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)), now: epoch, cables: map[netip.Addr]*cable{},
		crashIn: -1, cutIn: -1, checker: newChecker(), verbose: verbose, seen: map[string]int{},
	}
	if seed%2 == 0 {
		w.etcd = newEtcdModel(w)
	}
	var (
		config []cluster.Node
		ranks  []netip.Addr
	)
	for n := range 3 + w.random.IntN(4)/3 {
		entry := cluster.Node{Name: string(rune('a' + n))}
		for rail := range rails {
			address := netip.AddrFrom4([4]byte{10, byte(rail), 0, byte(n + 1)})
			port := cluster.Port{Address: address, Device: fmt.Sprint("eth", rail), Rail: fmt.Sprint("r", rail)}
			entry.Ports = append(entry.Ports, port)
		}
		config = append(config, entry)
		ranks = append(ranks, entry.Ports[0].Address)
	}
	w.ranks = cluster.NewGroup(cluster.DefaultGroup, ranks)
	for rank, entry := range config {
		view, _ := cluster.NewView(config, entry.Name)
		w.nodes = append(w.nodes, newNode(w, view, uint32(rank)))
	}
	return w
}

func (w *world) after(d time.Duration, fire func()) {
	at := w.now.Add(max(d, 0))
	compare := func(t timer, at time.Time) int { return t.at.Compare(at) }
	place, _ := slices.BinarySearchFunc(w.timers, at.Add(1), compare)
	w.timers = slices.Insert(w.timers, place, timer{at, fire})
}

func (w *world) run(d time.Duration) {
	const mostAtOnce = 100_000
	end := w.now.Add(d)
	for atOnce := 0; len(w.timers) > 0 && w.timers[0].at.Before(end) && w.violation == ""; atOnce++ {
		next := w.timers[0]
		w.timers = slices.Delete(w.timers, 0, 1)
		if next.at.After(w.now) {
			w.now = next.at
			atOnce = 0
		} else if atOnce > mostAtOnce {
			w.failf("the nodes are spinning")
		}
		next.fire()
	}
	if w.violation == "" {
		w.now = end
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
		fmt.Fprintf(&w.transcript, "%10.4f  %s\n", w.now.Sub(epoch).Seconds(), fmt.Sprintf(format, args...))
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
