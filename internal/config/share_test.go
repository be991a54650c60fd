package config

import (
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/qos"
)

const oneNode = "\n[[node]]\nname = 'a'\n" +
	"port = [{ address = '10.0.0.1', device = 'eth0' }, { address = '10.1.0.1', device = 'eth1' }]\n"

func TestQueuesInheritAndDifferByDevice(t *testing.T) {
	c, err := parse([]byte(`queue = [
		{ name = "r.v", guaranteed = { eth0 = 40, eth1 = 12.5 }, match = { dscp = [46] } },
		{ name = "r", guaranteed = 40, preemptible = false },
	]`+oneNode), "")
	if err != nil {
		t.Fatal(err)
	}
	parent, q := c.Share.Queues[0], c.Share.Queues[1]
	isTreeRight := !q.Preemptible && q.Leaf && !parent.Leaf
	if !isTreeRight || q.Guaranteed.On("eth1") != 12.5 || q.Max.On("eth1") != 100 || !c.Share.Shapes() {
		t.Errorf("%+v", c.Share.Queues)
	}
}

func TestBadSharingAndScenariosAreRefusedByName(t *testing.T) {
	const queue = "queue = [{ name = 'q' }]\n"
	for _, test := range []struct{ typed, want string }{
		{`queue = [{ name = "a.b" }]`, `its parent "a" is not listed`},
		{`queue = [{ name = "a" }, { name = "a" }]`, "already used"},
		{`queue = [{ name = "a..b" }]`, "joined by dots"},
		{`queue = [{ name = "a", guaranteed = "40%" }]`, "with no quotes"},
		{`queue = [{ name = "a", guaranteed = nan }]`, "not between"},
		{`queue = [{ name = "a", guaranteed = 60, max = 50 }]`, "more than its max"},
		{`queue = [{ name = "a", guaranteed = { eht0 = 5 } }]`, `no port has the device "eht0"`},
		{
			`queue = [{ name = "a", guaranteed = 60 }, { name = "b", guaranteed = { eth1 = 41 } }]`,
			"41 on eth1 is more than the 40 percent",
		},
		{`queue = [{ name = "a", guaranteed = 10 }, { name = "a.b", guaranteed = 11 }]`, "leave of a"},
		{`queue = [{ name = "a", match = { dscp = [1] } }, { name = "a.b" }]`, "none under it"},
		{`queue = [{ name = "a", match = { dscp = [1] } }, { name = "b", match = { dscp = [1] } }]`, "already used"},
		{`share = { damping = 0 }`, "share.damping"},
		{`share = { profiles_file = "none.json" }`, "no such file"},
		{`backup = { rank_by = "luck" }`, "backup.rank_by"},
		{`event = [{ fail = "a/eth0" }]`, "event 1: at: missing"},
		{`event = [{ at = "1s", fail = "a/eth9" }]`, "no port"},
		{`event = [{ at = "1s" }]`, "exactly one"},
		{`expect = [{ at = "1s", links = 1 }]`, "it goes with a port"},
		{`expect = [{ at = "1s", port = "a/eth0" }]`, "expects nothing"},
		{queue + `lease = [{ owner = "o", queue = "x", port = "a/eth0", bandwidth = "1Gbit" }]`, `no queue "x"`},
		{queue + `lease = [{ owner = "o", queue = "q", port = "a/eth0" }]`, "bandwidth: missing"},
	} {
		_, err := parseScenario([]byte(test.typed+oneNode), t.TempDir())
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", test.typed, err, test.want)
		}
	}
}

const defaultProfile = `"default": {"bandwidth": "10Gbit", "queue_pairs": 16}`

var least, most = qos.Amount{1e6, 0}, qos.Amount{100e9, 100}

func TestProfiles(t *testing.T) {
	other := func(name string) string { return strings.Replace(", "+defaultProfile, "default", name, 1) }
	for rest, count := range map[string]int{
		"": 3,
		strings.Replace(other("a"), "16", "16.0", 1) + strings.Replace(other("z"), "16", `"16"`, 1): 5,
		other("small") + other("medium") + other("large"):                                           6,
	} {
		profiles, err := parseProfiles([]byte("{"+defaultProfile+rest+"}"), least, most)
		if err != nil || len(profiles) != count || profiles[0].Amount != (qos.Amount{10e9, 16}) {
			t.Errorf("got %v, %v", profiles, err)
		}
	}
	for typed, want := range map[string]string{
		defaultProfile + ",":                                             "bad JSON",
		defaultProfile + other(""):                                       "name is empty",
		defaultProfile + other("minimum"):                                "may not define it",
		defaultProfile + other("default"):                                "given twice",
		other("small")[1:]:                                               `no profile named "default"`,
		`"default": {"bandwidth": "1Gbit"}`:                              "queue_pairs is missing",
		`"default": {"bandwidth": "1Gbit", "queue_pairs": 1, "gpus": 1}`: `unknown resource "gpus"`,
		`"default": {"bandwidth": "200Gbit", "queue_pairs": 1}`:          "200Gbit is outside the limits",
		`"default": {"bandwidth": "1Gbit", "queue_pairs": -1}`:           "outside the limits",
		`"default": {"bandwidth": 10, "queue_pairs": 1}`:                 "with its unit",
	} {
		_, err := parseProfiles([]byte("{"+typed+"}"), least, most)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", typed, err, want)
		}
	}
}

func FuzzProfiles(f *testing.F) {
	f.Add([]byte("{" + defaultProfile + "}"))
	f.Fuzz(func(t *testing.T, content []byte) {
		profiles, err := parseProfiles(content, least, most)
		for _, p := range profiles {
			bandwidth := p.Amount[qos.Bandwidth]
			if err == nil && (bandwidth < least[qos.Bandwidth] || bandwidth > most[qos.Bandwidth]) {
				t.Errorf("accepted %+v", p)
			}
		}
	})
}

func FuzzScenario(f *testing.F) {
	f.Add([]byte(`queue = [{ name = "q", guaranteed = 50 }]
		lease = [{ owner = "o", queue = "q", port = "a/eth0", bandwidth = "1Gbit" }]
		event = [{ at = "1s", fail = "a/eth0" }]
		expect = [{ at = "2s", owner = "o", granted = 1 }]` + oneNode))
	f.Fuzz(func(t *testing.T, content []byte) {
		s, err := parseScenario(content, t.TempDir())
		for i := 0; err == nil && i < len(s.Leases); i++ {
			if l := s.Leases[i]; !s.Share.Queues[l.Queue].Leaf || l.Count < 1 {
				t.Errorf("accepted %+v", l)
			}
		}
	})
}
