package config

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/nicd/nicd/internal/qos"
)

const sample = `key_file = "key"

[[node]]
name = "a"
port = [
  { address = "10.0.0.1", device = "eth0", rail = "r0", rank = 0, backup = ["eth1"] },
  { address = "10.1.0.1", device = "eth1", rail = "r1", weight = 2, speed = "100Gbit", queue_pairs = 4096 },
]

[[node]]
name = "b"
port = [{ address = "10.0.0.2", rank = 1 }, { address = "fd00::2", weight = 0 }]
`

func load(t *testing.T, dir, content string) (*Config, error) {
	t.Helper()
	path := filepath.Join(dir, "nicd.toml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

func TestDefaultsAndSettings(t *testing.T) {
	dir := t.TempDir()
	c, err := load(t, dir, sample)
	if err != nil {
		t.Fatal(err)
	}
	want := Config{
		KeyFile:       filepath.Join(dir, "key"),
		Nodes:         c.Nodes,
		Ranks:         []netip.Addr{c.Nodes[0].Ports[0].Address, c.Nodes[1].Ports[0].Address},
		SwitchTimeout: 10 * time.Second, Port: 7471, TableBase: 7400,
		RTOMin: 5 * time.Millisecond, Silence: 80 * time.Millisecond, AutoFailback: true, HoldDown: 5 * time.Second,
		Share: qos.Settings{
			PreemptionOptions: qos.PreemptionOptions{
				Interval:     3 * time.Second,
				Grace:        10 * time.Second,
				PerRound:     1,
				Damping:      1,
				Tolerance:    0.1,
				BalanceGrace: 5 * time.Minute,
			},
			Minimum: qos.Amount{1e6},
		},
	}
	a, b := c.Nodes[0], c.Nodes[1]
	if !reflect.DeepEqual(*c, want) || a.Ports[0].Backups[0] != a.Ports[1].Address || !b.Ports[1].NeverBackup {
		t.Errorf("got %+v", c)
	}

	c, err = load(t, dir, sample+`
		[network]
		port = 9
		rule_priority = 10
		table_base = 300
		rto_min = "off"
		[detect]
		silence = "1 ms"
		dscp = 26
		[failback]
		auto = false
		hold_down = "1m30s"`)
	want.Port = 9
	want.TableBase = 300
	want.RTOMin = 0
	want.Silence = time.Millisecond
	want.DSCP = 26
	want.AutoFailback = false
	want.HoldDown = 90 * time.Second
	if err != nil || !reflect.DeepEqual(*c, want) {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	dir := t.TempDir()
	want, _ := load(t, dir, sample)
	pasted := strings.NewReplacer(`"10.0.0.1"`, `" 10.0.0.1/24 "`, "fd00::2", "FD00:0::2/64").Replace(sample)
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + sample)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, content := range map[string]string{
		"byte-order mark": "\ufeff" + sample,
		"CRLF":            strings.ReplaceAll(sample, "\n", "\r\n"),
		"UTF-16":          string(wide),
		"pasted":          pasted,
		"hint by address": strings.Replace(sample, `["eth1"]`, `["10.1.0.1"]`, 1),
	} {
		if got, err := load(t, dir, content); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestErrorsNameTheKey(t *testing.T) {
	change := func(from, to string) string { return strings.Replace(sample, from, to, 1) }
	for _, test := range []struct{ content, want string }{
		{"", "node: want between 1 and"},
		{sample + "[[channel]]\noffset = 0", "channel 1: file: missing"},
		{sample + "[[channel]]\nfile = \"bar\"\noffset = 4096", "channel 1: offset: 4096 is not a multiple of 65536"},
		{
			sample + "[[channel]]\nfile = \"bar\"\n[[channel]]\nfile = \"./bar\"\noffset = 0x20000",
			"channel 2: offset: it overlaps channel 1",
		},
		{sample + "[metrics]\nlisten = \"9471\"", `metrics.listen: "9471" is not an address and a port`},
		{"\u00a0" + sample, "U+00A0, a no-break"},
		{"admin_group\u00a0= \"x\"\n" + sample, "U+00A0, a no-break"},
		{"admin_group =\u00a0\"x\"\n" + sample, "U+00A0, a no-break"},
		{"admin_group = \u201cx\u201d\n" + sample, "a curly quote"},
		{sample + "[[queue]]\nname = \"q\"\nmax = \"40%\"", "with no quotes"},
		{sample + "[[queue]]\nmax = 40", "queue 1: name: missing"},
		{"colour = 1\n" + sample, "line 1: colour: unknown key"},
		{change("rail =", "rial ="), "rial: unknown key"},
		{sample + "[detect]\nsilense = \"1ms\"", "line 14: detect.silense: unknown key"},
		{sample + "[detect]\nsilence = 5", `detect.silence: "5" is not a duration`},
		{sample + "[detect]\nsilence = 5ms", "silence"},
		{sample + "[detect]\nsilence = \"0s\"", "detect.silence: 0s is not between"},
		{sample + "[detect]\ndscp = 64", "detect.dscp: 64 is not between"},
		{sample + "[network]\nport = \"7471\"", "network.port: want a whole number"},
		{sample + "[network]\nport = 70000", "network.port: 70000"},
		{sample + "[network]\ntable_base = 254", "network.table_base"},
		{sample + "[network]\nrto_min = \"1500us\"", "network.rto_min: 1.5ms is not a whole number"},
		{sample + "[failback]\nauto = \"yes\"", "failback.auto: want true or false"},
		{sample + "[switch]\ntimeout = \"soon\"", "switch.timeout"},
		{sample + "[etcd]\nendpoints = []", "etcd.endpoints: want between 1 and"},
		{sample + "[etcd]\nendpoints = [\"10.0.0.9:2379\"]", `"10.0.0.9:2379" is not a URL`},
		{sample + "[etcd]\nendpoints = [\"http://e:1\", \"https://f:1\"]", "some are http and some https"},
		{sample + "[etcd]\nendpoints = [\"http://e:1\"]\nca_file = \"ca\"", "the certificates would not be used"},
		{sample + "[etcd]\nendpoints = [\"https://e:1\"]\ncert_file = \"c\"", "cert_file and key_file go together"},
		{change(`name = "b"`, `name = "a"`), "node 2: name: a is already used by node 1"},
		{change(`name = "b"`, `name = "b\u001b[2J"`), `name: "b\x1b[2J" must be`},
		{change(`name = "b"`, ""), "node 2: name: missing"},
		{change("10.0.0.2", "10.0.0.1"), `node "b", port 1: address: 10.0.0.1 is already used by node "a", port 1`},
		{change("10.0.0.2", "10.0.0.256"), `address: "10.0.0.256" is not an IP address`},
		{change("10.0.0.2", "127.0.0.1"), `address: "127.0.0.1" cannot be`},
		{change(`address = "10.0.0.2", `, ""), "address: missing"},
		{change(`device = "eth1"`, `device = "eth0"`), "device: eth0 is listed twice"},
		{change(`device = "eth1"`, `device = "eth/1"`), "device:"},
		{change("rank = 1", "rank = 0"), "rank: 0 is already used"},
		{change("rank = 1", "rank = -1"), "rank: -1 is not between"},
		{change(`rail = "r0"`, "rail = 0"), `want text in quotes, not this integer, at "rail = 0"`},
		{change(`["eth1"]`, `["eth7"]`), `backup: "eth7" is not another port`},
		{change("weight = 2", "weight = 0"), `backup: "eth1" has weight 0`},
		{change("100Gbit", "fast"), "speed:"},
		{strings.Repeat("#", maxFileSize+1), "larger than the limit"},
	} {
		_, err := load(t, t.TempDir(), test.content)
		if _, ok := errors.AsType[*Error](err); !ok || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestAMistypedRailEarnsAWarning(t *testing.T) {
	const node = "[[node]]\nname = %q\nport = [{ address = \"10.0.0.%d\", rail = %q }]\n"
	c, err := parse(fmt.Appendf(nil, node+node+node, "a", 1, "r0", "b", 2, "ro", "c", 3, "r0"), "")
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"key_file is missing, and the daemon needs it",
		`rail "ro" is only on node "b", so it carries no link`,
	}
	if got := c.Warnings(); !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestEveryExampleInTheManualIsValid(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	examples := 0
	for _, page := range append(pages, "../../README.md") {
		content, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range regexp.MustCompile("(?s)```toml\n(.*?)```").FindAllSubmatch(content, -1) {
			examples++
			if _, err := parseScenario(block[1], ""); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
	if examples == 0 {
		t.Error("found no example")
	}
}

func TestThePackagedFileIsValidWithItsExamplesInForce(t *testing.T) {
	content, err := os.ReadFile("../../systemd/packaging/nicd.toml")
	if err != nil {
		t.Fatal(err)
	}
	c, err := parse(regexp.MustCompile(`(?m)^#(\S|  )`).ReplaceAll(content, []byte("$1")), "")
	if err != nil || len(c.Nodes) != 2 || c.MetricsAddress == "" {
		t.Errorf("got %+v, %v", c, err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Add([]byte(ranged))
	f.Fuzz(func(t *testing.T, content []byte) {
		c, err := parse(content, "")
		if err != nil {
			return
		}
		for _, node := range c.Nodes {
			for _, port := range node.Ports {
				if node.Name == "" || !port.Address.IsValid() {
					t.Errorf("accepted %+v", node)
				}
			}
		}
	})
}
