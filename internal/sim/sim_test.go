package sim

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/config"
)

func load(t *testing.T, scenario string) *config.Scenario {
	t.Helper()
	path := filepath.Join(t.TempDir(), "scenario.toml")
	if err := os.WriteFile(path, []byte(scenario), 0o600); err != nil {
		t.Fatal(err)
	}
	s, err := config.LoadScenario(path)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// nodes describes n0, n1 and so on, with some more keys for each port.
func nodes(count int, ports ...string) string {
	var text strings.Builder
	for n := range count {
		fmt.Fprintf(&text, "[[node]]\nname = 'n%d'\nport = [\n", n)
		for rail, keys := range ports {
			fmt.Fprintf(&text, "{ address = '10.%d.0.%d', device = 'eth%[1]d', rail = 'r%[1]d' %[3]s },\n",
				rail, n+1, keys)
		}
		text.WriteString("]\n")
	}
	return text.String()
}

func play(t *testing.T, scenario string) (words string, failed int) {
	t.Helper()
	lines, failed, err := Run(load(t, scenario))
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	for _, line := range lines {
		fmt.Fprintln(&text, line["at_ms"], line["message"])
	}
	return text.String(), failed
}

func TestScenarios(t *testing.T) {
	examples, _ := filepath.Glob("../../docs/scenarios/*.toml")
	oneAndFourPorts := nodes(1, "", ", weight = 3", ", weight = 1") + `[[node]]
		name = "z"
		port = [{ address = "10.9.0.1" }, { address = "10.9.0.2" }, { address = "10.9.0.3" }, { address = "10.9.0.4" }]`
	scenarios := map[string]string{
		"speed is the default weight": `
			event = [{ at = "1s", drain = "n2/eth0" }]
			expect = [{ at = "2s", port = "n2/eth1", links = 6 }, { at = "2s", port = "n2/eth2", links = 9 }]
			` + nodes(6, "", ", speed = '25Gbit'", ", speed = '100Gbit'"),
		"a flat fabric's links to one peer are spread": `
			event = [{ at = "1s", fail = "n0/eth0" }]
			expect = [{ at = "2s", port = "n0/eth1", links = 7 }, { at = "2s", port = "n0/eth2", links = 5 }]
` + regexp.MustCompile(", rail = 'r.'").ReplaceAllString(oneAndFourPorts, ""),
		"a hint comes first, and weight 0 never": `
			event = [{ at = "1s", fail = "n0/eth0" }, { at = "3s", fail = "n0/eth3" }]
			expect = [
				{ at = "2s", port = "n0/eth3", links = 6 },
				{ at = "4s", port = "n0/eth2", links = 9 },
				{ at = "4s", port = "n0/eth1", links = 3 },
			]
			` + nodes(4, ", backup = ['eth3']", ", weight = 0", "", ""),
		"the best two, of those that live": `
			backup = { best = 2 }
			event = [{ at = "1s", fail = "n0/eth1" }, { at = "3s", fail = "n0/eth4" }]
			expect = [{ at = "2s", port = "n0/eth3", links = 5 }, { at = "4s", port = "n0/eth3", links = 5 }]
			` + nodes(6, "", "", "", "", ""),
		"a drain that would cut a link off is refused": `
			event = [{ at = "1s", fail = "r1" }, { at = "2s", drain = "n0/eth0" }, { at = "4s", fail = "n1/eth0" }]
			expect = [{ at = "3s", port = "n0/eth0", links = 4 }, { at = "5s", cut_off = 4 }]
			` + nodes(3, "", ""),
		"a displaced lease finds the port with room": `
			queue = [{ name = "resident", guaranteed = 100 }, { name = "guest" }]
			lease = [
				{ owner = "r", queue = "resident", port = "n0/eth1", bandwidth = "100Gbit", paces = false },
				{ owner = "g", queue = "guest", port = "n0/eth0", bandwidth = "60Gbit", paces = false },
			]
			event = [{ at = "1s", fail = "n0/eth0" }]
			expect = [{ at = "1.1s", owner = "g", granted = 1 }, { at = "1.1s", port = "n0/eth2", load = "60Gbit" }]
			` + nodes(2, "", "", ""),
		"queue pairs can be what runs out": `
			queue = [{ name = "a", guaranteed = 50 }, { name = "b", guaranteed = 50 }]
			lease = [
				{ owner = "a", queue = "a", port = "n0/eth0", count = 10, bandwidth = "1Gbit", queue_pairs = 10 },
				{ owner = "b", queue = "b", port = "n0/eth0", count = 3, bandwidth = "1Gbit", queue_pairs = 10, ` +
			`waiting = true },
			]
			expect = [{ at = "0s", owner = "a", warned = 3 }, { at = "13s", owner = "b", granted = 3 }]
			` + nodes(1, ", queue_pairs = 100"),
	}
	for _, path := range examples {
		content, err := os.ReadFile(path)
		scenarios[path] = string(content)
		if err != nil {
			t.Fatal(err)
		}
	}
	for name, scenario := range scenarios {
		words, failed := play(t, scenario)
		if failed > 0 || !strings.Contains(words, "as expected") || examples == nil {
			t.Errorf("%s:\n%s", name, words)
		}
	}
}

func TestAnExpectationCanFail(t *testing.T) {
	words, failed := play(t, `expect = [{ at = "1s", port = "n0/eth0", links = 3 }]`+"\n"+nodes(3, "", ""))
	if failed != 1 || !strings.Contains(words, "FAILED: n0/eth0 has links = 2, not 3") {
		t.Error(words)
	}
}

func TestBothEndsAgreeAndNeitherTakesADeadPort(t *testing.T) {
	seeds := uint64(40)
	if testing.Short() {
		seeds = 5
	}
	for seed := range seeds {
		random, ports := rand.New(rand.NewPCG(seed, 0)), []string{}
		for range 3 + random.IntN(3) {
			ports = append(ports, fmt.Sprint(", weight = ", 1+random.IntN(4)))
		}
		scenario := fmt.Sprintf("backup = { best = %d }\n", random.IntN(3)) + nodes(5, ports...)
		var events []string
		for i := range 8 {
			verb := []string{"fail", "fail", "silence", "repair", "drain"}[random.IntN(5)]
			events = append(events, fmt.Sprintf("[[event]]\nat = '%dms'\n%s = 'n%d/eth%d'\n",
				300*i+random.IntN(300), verb, random.IntN(5), random.IntN(len(ports))))
		}
		w, err := newWorld(load(t, scenario+strings.Join(events, "")), -warmUp)
		if err != nil {
			t.Fatal(err)
		}
		r := &run{world: w}
		for _, event := range w.Events {
			w.At(zero.Add(event.At), func() { r.play(event) })
		}
		w.runTo(zero.Add(4 * time.Second))
		for _, n := range w.nodes {
			for link := range n.View.LinkIDs() {
				home := n.View.Home(link)
				far := w.Port(n.View.Remote(home).Address).Node
				back, _ := far.View.FindLink(n.View.Remote(home).Address, n.View.Local(home).Address)
				ours, theirs := n.Engine.Report(link), far.Engine.Report(back)
				agree := n.View.Remote(ours.Active).Address == far.View.Local(theirs.Active).Address
				if !ours.NoPath && (!n.Carries(ours.Active) || !agree) {
					t.Errorf("seed %d: %s has %+v and %s has %+v",
						seed, n.View.Self.Name, ours, far.View.Self.Name, theirs)
				}
			}
		}
	}
}

func TestEachFailureAgreesWithAPlayedOne(t *testing.T) {
	cluster := nodes(9, "", ", weight = 3", ", weight = 1")
	failures := EachFailure(load(t, cluster), 80)
	one := failures[slices.IndexFunc(failures, func(f Failure) bool { return f.Port == "n4/eth0" })]
	const want = "without n4/eth0, 8 links would move; overloaded: n4/eth1 at 140%"
	if len(failures) != 30 || one.Message != want {
		t.Errorf("%d failures, and %q", len(failures), one.Message)
	}
	words, _ := play(t, `event = [{ at = "1s", fail = "n4/eth0" }]`+"\n"+cluster)
	if !strings.Contains(words, "n4/eth1 is up, with 14 links") {
		t.Error(words)
	}
	got := EachFailure(load(t, nodes(2, "", ", weight = 0")), 0)[0]
	if got.CutOff != 1 || !slices.Equal(got.Links, []string{"n0/eth0 to n1/eth0"}) {
		t.Errorf("%+v", got)
	}
}
