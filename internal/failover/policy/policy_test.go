package policy

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// The orders, except the last three, are from the tests of Apache Hadoop's top-K node selector (Apache-2.0).
func TestRank(t *testing.T) {
	six := []int{100, 5, 95, 10, 90, 15}
	for _, test := range []struct {
		metrics []int
		k       int
		hints   []Hint
		want    string
	}{
		{[]int{15, 5, 10}, 5, nil, "h2 h3 h1"},
		{[]int{15, 5, 2}, 5, nil, "h3 h2 h1"},
		{[]int{15, 5, 2, math.MaxInt}, 5, nil, "h3 h2 h1 h4"},
		{[]int{15, 5, 2, 20}, 5, nil, "h3 h2 h1 h4"},
		{six, 3, nil, "h2 h4 h6 |"},
		{six, 3, []Hint{{[]int{0}, 1}, {[]int{2}, 1}}, "h3 h1 | h2 h4 h6 |"},
		{six, 3, []Hint{{[]int{0, 2, 4}, 2}}, "h5 h3 | h2 h4 h6 |"},
		{six, 3, []Hint{{[]int{5}, 1}}, "h6 | h2 h4 |"},
		{[]int{-1, 5, 6, 7}, 2, []Hint{{[]int{0, 3}, 1}}, "h4 | h2 h3 | h1"}, // below zero is dead
		{[]int{1, 0, 1, 0}, 0, nil, "h2 h4 | h1 h3"},
	} {
		var candidates []Candidate
		for i, metric := range test.metrics {
			candidates = append(candidates, Candidate{Name: fmt.Sprint("h", i+1), Metric: metric, Dead: metric < 0})
		}
		var words []string
		for _, tier := range Rank(candidates, test.k, test.hints) {
			for _, c := range tier {
				words = append(words, candidates[c].Name)
			}
			words = append(words, "|")
		}
		if got := strings.Join(words, " "); !strings.HasPrefix(got, test.want) {
			t.Errorf("%v: got %s, want %s", test.metrics, got, test.want)
		}
	}
}

func TestTiesGoToTheSameNUMANodeAndThenByName(t *testing.T) {
	candidates := []Candidate{{Name: "a", Far: true}, {Name: "c"}, {Name: "b"}, {Name: "slow", Metric: 1}}
	got := fmt.Sprint(Rank(candidates, 1, nil), Rank(candidates, 0, nil))
	if got != "[[2] [1] [0] [3]] [[1 2] [0] [3]]" {
		t.Error(got)
	}
}

func firstAlive(weights []float64, dead map[int]bool, point float64) int {
	var targets []int
	for target, weight := range weights {
		if weight > 0 {
			targets = append(targets, target)
		}
	}
	Spread(targets, func(target int) float64 { return weights[target] }, point)
	return targets[slices.IndexFunc(targets, func(target int) bool { return !dead[target] })]
}

func split(weights []float64, dead map[int]bool, node, nodes int) []int {
	counts := make([]int, len(weights))
	for peer := range nodes {
		if peer != node {
			counts[firstAlive(weights, dead, Point(node, peer, nodes))]++
		}
	}
	return counts
}

func TestEveryNodesLinksSplitByWeight(t *testing.T) {
	for node := range 9 {
		if got := split([]float64{1, 3}, nil, node, 9); !slices.Equal(got, []int{2, 6}) {
			t.Errorf("node %d: %v", node, got)
		}
	}
	for nodes := 2; nodes < 40; nodes++ {
		for node := range nodes {
			// An odd number of nodes cannot all have an even split.
			if got := split([]float64{1, 1, 1}, nil, node, nodes); slices.Max(got)-slices.Min(got) > 1+2*(nodes%2) {
				t.Errorf("node %d of %d: %v", node, nodes, got)
			}
		}
	}
}

func TestAJobOnNeighbouringNodesIsSpreadToo(t *testing.T) {
	for _, nodes := range []int{1023, 1024} {
		counts := make([]int, 7)
		for peer := 101; peer < 132; peer++ {
			counts[firstAlive(slices.Repeat([]float64{1}, 7), nil, Point(100, peer, nodes))]++
		}
		if slices.Min(counts) < 3 || slices.Max(counts) > 6 {
			t.Errorf("of %d nodes: %v", nodes, counts)
		}
	}
}

// The figures are those of the test of the weighted random router in Apache Hadoop (Apache-2.0).
func TestManyLinksGetTheirSharesAndNoneADeadPort(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.New(rand.NewPCG(seed, 0))
		weights := make([]float64, 20)
		dead := map[int]bool{}
		total := 0.0
		for target := range weights {
			dead[target] = random.Float64() < 0.05
			if random.Float64() >= 0.05 {
				weights[target] = 0.04 + 0.2*random.Float64()
			}
			if !dead[target] {
				total += weights[target]
			}
		}
		for target, count := range split(weights, dead, 17, 10_001) {
			want := weights[target] / total
			mustHaveNone := dead[target] || want == 0
			missesShare := !dead[target] && math.Abs(float64(count)/10_000-want) > 0.01
			if mustHaveNone && count > 0 || missesShare {
				t.Errorf("seed %d: target %d has %d", seed, target, count)
			}
		}
	}
}

func TestAGradeIgnoresNoise(t *testing.T) {
	var g Gauge
	var grades []uint8
	for _, reading := range []int64{1, 900, 900, 900, 1, 500, 500, 500, 500, 300, 90, 60, 20} {
		g.Add(reading, 100)
		grades = append(grades, g.Grade)
	}
	if want := []uint8{0, 0, 0, 0, 0, 0, 0, 0, 2, 2, 1, 1, 0}; !slices.Equal(grades, want) {
		t.Errorf("got %v", grades)
	}
}
