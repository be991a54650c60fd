package qos

import (
	"math"
	"strconv"
	"strings"
	"testing"
	"time"
)

var testOptions = PreemptionOptions{
	Interval:  3 * time.Second,
	Grace:     10 * time.Second,
	PerRound:  1,
	Damping:   1,
	Tolerance: 0.1,
}

// preemptionCases have the figures of the tests of ProportionalCapacityPreemptionPolicy in Apache Hadoop (Apache-2.0),
// except the last three cases. A port is its capacity and then its queues, each with guarantee/max/used/pending. A
// colon separates two resources.
var preemptionCases = map[string]struct {
	tune  func(*PreemptionOptions)
	ports []string
}{
	"no-demand": {nil, []string{
		"100; a 40/100/0/0; b 40/100/60/0 units=60x1 pays=0; c 20/100/40/0 units=40x1 pays=0",
	}},
	"proportional": {nil, []string{
		"100; a 10/100/30/20 units=30x1 pays=10; b 40/100/60/5 units=60x1; c 20/100/10/20 units=10x1; " +
			"d 30/100/0/0",
	}},
	"dead-zone": {nil, []string{
		"100; a 40/100/39/10 units=39x1 pays=0; b 40/100/43/0 units=43x1 pays=0; " +
			"c 20/100/21/0 units=21x1 pays=0",
	}},
	"two-payers": {nil, []string{
		"100; a 55/100/0/10; b 25/100/54/0 units=54x1 pays=4; c 20/100/46/0 units=46x1 pays=6",
	}},
	"hierarchy": {nil, []string{
		"200; a 100/200/110/0; a.b 50/200/60/0 units=60x1 pays=10; a.c 50/200/50/0 units=50x1; " +
			"d 100/200/90/0; d.e 10/200/90/0 units=90x1; d.f 90/200/0/10",
	}},
	"broad": {nil, []string{
		"1000; a 350/1000/400/0; a.b 150/1000/200/0 units=200x1 pays=27; a.c 200/1000/200/0 units=200x1; " +
			"d 400/1000/400/0; d.e 200/1000/250/0 units=250x1 pays=23; d.f 200/1000/150/50 units=150x1; " +
			"g 250/1000/200/0; g.h 100/1000/150/0 units=150x1; g.i 150/1000/50/0 units=50x1",
	}},
	"uneven-payers": {nil, []string{
		"1000; a 500/1000/700/0; a.b 200/1000/0/0; a.c 200/1000/350/0 units=350x1 pays=17; " +
			"a.d 100/1000/350/0 units=350x1 pays=183; e 500/1000/300/0; e.f 200/1000/0/200; " +
			"e.g 200/1000/200/0 units=200x1; e.h 100/1000/100/0 units=100x1",
	}},
	"zero-guarantee": {nil, []string{
		"200; a 100/200/170/0; a.b 0/200/60/30 units=60x1 pays=0; a.c 100/200/20/10 units=20x1 pays=0; " +
			"a.d 0/200/90/10 units=90x1 pays=0; e 100/200/0/0; e.f 100/200/0/20",
	}},
	"priority-balance": {func(k *PreemptionOptions) { k.Balance = true }, []string{
		"100; a 30/100/0/0 priority=1; b 30/100/40/50 priority=1 units=40x1 pays=10; " +
			"c 40/100/60/25 priority=2 units=60x1 pays=0",
	}},
	"priority-bands": {nil, []string{
		"100; a 10/100/35/50 priority=1 units=35x1 pays=23; b 15/100/25/50 priority=1 units=25x1 pays=6; " +
			"c 20/100/39/50 priority=2 units=39x1 pays=0; d 25/100/0/0 priority=2; " +
			"e 30/100/1/99 priority=2 units=1x1 pays=0",
	}},
	"priority-disabled": {nil, []string{
		"100; a 10/100/35/50 priority=1 exempt units=35x1 pays=0; " +
			"b 15/100/25/50 priority=1 units=25x1 pays=9; c 20/100/39/50 priority=2 units=39x1 pays=19; " +
			"d 25/100/0/0 priority=2; e 30/100/1/99 priority=2 units=1x1 pays=0",
	}},
	"priority-hierarchy": {nil, []string{
		"100; a 29/100/40/0 priority=1; a.a1 12/100/20/50 priority=1 units=20x1 pays=6; " +
			"a.a2 17/100/20/50 priority=1 units=20x1 pays=1; b 31/100/59/0 priority=1; " +
			"b.b1 16/100/30/50 priority=1 units=30x1 pays=13; b.b2 15/100/29/50 priority=2 units=29x1 pays=10; " +
			"c 40/100/1/30 priority=1 units=1x1",
	}},
	"two-partitions": {nil, []string{
		"100; a 50/100/20/50 units=20x1 pays=0; b 50/100/80/50 units=80x1 pays=30",
		"100; a 50/100/80/50 units=80x1 pays=30; b 50/100/20/50 units=20x1 pays=0",
	}},
	"drf-two": {nil, []string{
		"100:200; a 50:100/100:200/40:80/30:70 units=20x2:4 pays=0; " +
			"b 50:100/100:200/60:120/40:50 units=30x2:4 pays=5",
	}},
	"drf-damped": {func(k *PreemptionOptions) { k.Damping = 0.2 }, []string{
		"100:50; a 50:25/100:50/50:50/0:0 units=50x2:1 pays=1; b 50:25/50:25/0:0/2:1",
	}},
	"over-max": {nil, []string{
		"100; a 40/45/60/0 units=60x1 pays=15; b 60/100/10/0 units=10x1 pays=0",
	}},
	"budget": {func(k *PreemptionOptions) { k.PerRound = 0.1 }, []string{
		"100; a 30/100/60/0 units=60x1 pays=6; b 20/100/40/0 units=40x1 pays=4; c 50/100/0/50",
	}},
	"no-guarantees": {nil, []string{
		"100; a 100/100/0/70; b 0/100/60/0 units=60x1 pays=45; c 0/100/40/0 units=40x1 pays=25",
	}},
}

func number(typed string) int {
	n, _ := strconv.Atoi(typed)
	return n
}

func amountOf(typed string) Amount {
	first, second, _ := strings.Cut(typed, ":")
	return Amount{int64(number(first)), int64(number(second))}
}

func TestPreemptionCases(t *testing.T) {
	for name, test := range preemptionCases {
		options, total := testOptions, measure{single: !strings.Contains(test.ports[0], ":")}
		if test.tune != nil {
			test.tune(&options)
		}
		for _, port := range test.ports {
			total.of = total.of.plus(amountOf(strings.Split(port, ";")[0]))
		}
		r := newPreemptionRound(options, total)
		for _, port := range test.ports {
			root, nodes, units, pays := parsePort(port)
			r.pick(root, nodes, units, options.Tolerance)
			for queue, want := range pays {
				got := 0
				for _, u := range units[queue] {
					if u.grace != nil {
						got++
					}
				}
				if got != want {
					t.Errorf("%s: queue %d pays %d, want %d", name, queue+1, got, want)
				}
			}
		}
	}
}

func parsePort(typed string) (root *node, nodes []*node, units [][]*unit, pays map[int]int) {
	queues := strings.Split(typed, "; ")
	root, pays = &node{guarantee: amountOf(queues[0])}, map[int]int{}
	byName := map[string]*node{"": root}
	for i, queue := range queues[1:] {
		words := strings.Fields(queue)
		figures, parent := strings.Split(words[1], "/"), Queue{Name: words[0]}.Parent()
		n := &node{
			guarantee: amountOf(figures[0]),
			most:      amountOf(figures[1]),
			used:      amountOf(figures[2]),
			pending:   amountOf(figures[3]),
		}
		byName[words[0]] = n
		byName[parent].children = append(byName[parent].children, n)
		byName[parent].pending = byName[parent].pending.plus(n.pending)
		nodes = append(nodes, n)
		units = append(units, nil)
		for _, word := range words[2:] {
			switch key, value, _ := strings.Cut(word, "="); key {
			case "priority":
				n.priority = number(value)
			case "exempt":
				n.exempt = true
			case "pays":
				pays[i] = number(value)
			default:
				count, size, _ := strings.Cut(value, "x")
				for range number(count) {
					units[i] = append(units[i], &unit{amount: amountOf(size)})
				}
			}
		}
	}
	return root, nodes, units, pays
}

func TestAProductIsRoundedAsItIsWritten(t *testing.T) {
	if got := (Amount{30, 100}).times(0.1, math.Ceil); got != (Amount{3, 10}) {
		t.Errorf("got %v", got)
	}
}
