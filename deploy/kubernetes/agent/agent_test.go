package main

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cli/propose"
	"github.com/nicd/nicd/internal/kernel/rtnl"
)

const twoRails = `[[rail]]
name = "r0"
subnet = "10.0.0.0/16"
[[rail]]
subnet = "10.1.0.7/16"
weight = 0
`

// hostOf builds a host from words such as "eth0=10.0.0.1".
func hostOf(words string) propose.Host {
	h := propose.Host{Devices: map[int]rtnl.Device{}}
	indexes := map[string]int{"lo": rtnl.Loopback}
	for word := range strings.FieldsSeq(words) {
		name, address, _ := strings.Cut(word, "=")
		if indexes[name] == 0 {
			indexes[name] = len(indexes) + 1
		}
		index := indexes[name]
		h.Devices[index] = rtnl.Device{Index: index, Name: name, Ethernet: name != "lo"}
		h.Addresses = append(h.Addresses, rtnl.Address{Prefix: netip.MustParsePrefix(address + "/16"), Index: index})
	}
	return h
}

func TestPortsFollowTheHostAndOutliveFaults(t *testing.T) {
	rails, err := parseRails([]byte(twoRails))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := rails.portsOf(hostOf("eno1=192.168.0.1"), nil); err == nil {
		t.Error("a host outside the subnets has ports")
	}
	var ports []port
	for _, step := range []struct{ what, host, want string }{
		{"one rail is up", "eno1=192.168.0.1 eth0=10.0.0.1", "eth0=10.0.0.1"},
		{"both are", "eth0=10.0.0.1 eth1=10.1.0.1", "eth0=10.0.0.1 eth1=10.1.0.1"},
		{"an address is lost", "lo=10.0.0.1 eth1=10.1.0.1", "eth0=10.0.0.1 eth1=10.1.0.1"},
		{"all are lost", "", "eth0=10.0.0.1 eth1=10.1.0.1"},
		{"a service's address comes first", "eth0=10.0.0.99 eth0=10.0.0.1", "eth0=10.0.0.1 eth1=10.1.0.1"},
		{"a device is renamed", "ens1=10.0.0.1", "ens1=10.0.0.1 eth1=10.1.0.1"},
		{"a device is renumbered", "ens1=10.0.0.5", "ens1=10.0.0.5 eth1=10.1.0.1"},
	} {
		ports, err = rails.portsOf(hostOf(step.host), ports)
		var got []string
		for _, p := range ports {
			got = append(got, fmt.Sprint(p.Device, "=", p.Address))
		}
		if err != nil || strings.Join(got, " ") != step.want {
			t.Fatalf("%s: got %q, %v", step.what, got, err)
		}
	}
	if ports[0].Rail != "r0" || ports[1].Rail != "" || *ports[1].Weight != 0 {
		t.Errorf("got %+v", ports)
	}
	if ports, _ = rails[:1].portsOf(hostOf(""), ports); len(ports) != 1 {
		t.Errorf("without the second rail, got %+v", ports)
	}
}

func TestErrorsInRailsNameTheCause(t *testing.T) {
	for _, test := range []struct{ from, to, want string }{
		{twoRails, "", "want between 1 and"},
		{"weight", "wieght", "line 6: rail.wieght: unknown key"},
		{"10.0.0.0/16", "10.0.0.0", `"10.0.0.0"`},
		{"10.0.0.0/16", "10.0.0.0/8", "rail 2: subnet: 10.1.0.7/16 overlaps that of rail 1"},
		{`subnet = "10.0.0.0/16"`, "", "rail 1: subnet: missing"},
		{`"r0"`, "r0", "line 2"},
	} {
		_, err := parseRails([]byte(strings.Replace(twoRails, test.from, test.to, 1)))
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("with %q: got %v, want %q", test.to, err, test.want)
		}
	}
}

func nodeAt(name, address string) node {
	return node{name, []port{{Address: netip.MustParseAddr(address)}}}
}

func recordAt(name, address string, second int64) record {
	return record{name, time.Unix(second, 0), fmt.Sprintf(`[{"address": %q, "of_a_later_release": 1}]`, address)}
}

func TestMembers(t *testing.T) {
	self := nodeAt("a", "10.0.0.1")
	before := []node{nodeAt("a", "10.0.0.99"), nodeAt("answers", "10.0.0.2"), nodeAt("gone", "10.0.0.3")}
	records := []record{
		recordAt("newer", "10.0.0.4", 2),
		recordAt("older", "10.0.0.4", 1),
		recordAt("a", "10.0.0.98", 0),
		recordAt("usurper", "10.0.0.2", 0),
		recordAt("ranged", "10.0.0.[5-6]", 0),
		{name: "answers", ports: "[]"},
		{name: "huge", ports: strings.Repeat(" ", maxRecordSize+1)},
	}
	members, leftOut := chooseMembers(self, before, records, func(name string) bool { return name == "gone" })
	if want := []node{self, before[1], nodeAt("older", "10.0.0.4")}; !reflect.DeepEqual(members, want) {
		t.Errorf("got %+v", members)
	}
	for _, want := range []string{
		`"newer": node "newer", port 1: address: 10.0.0.4 is already used by node "older"`,
		`"usurper"`, `"ranged": its record is damaged`, `"answers"`, `"huge": its record is larger`,
	} {
		if !strings.Contains(strings.Join(leftOut, "\n"), want) {
			t.Errorf("want %q in %q", want, leftOut)
		}
	}
}

func TestAnOlderNodeCannotTakeAPeersAddress(t *testing.T) {
	before := []node{nodeAt("a", "10.0.0.1"), nodeAt("newer", "10.0.0.3"), nodeAt("older", "10.0.0.2")}
	records := []record{recordAt("older", "10.0.0.3", 1), recordAt("newer", "10.0.0.3", 2)}
	members := before
	for range 2 {
		if members, _ = chooseMembers(before[0], members, records, nil); !reflect.DeepEqual(members, before[:2]) {
			t.Fatalf("got %+v", members)
		}
	}
}

func write(f configFile, settings string, nodes ...node) error {
	content, err := render([]byte(settings), nodes)
	return errors.Join(err, f.replace(content, nodes[0].Name, len(nodes)))
}

func TestBadSettingsNeverReplaceTheFile(t *testing.T) {
	dir := t.TempDir()
	f := configFile(filepath.Join(dir, "nicd.toml"))
	nodes := []node{nodeAt("a", "10.0.0.1"), nodeAt("b", "fd00::2")}
	nodes[0].Ports[0].Weight = new(0)
	if err := write(f, "key_file = '/key'\n[detect]\nsilence = '9ms' # with no line end", nodes...); err != nil {
		t.Fatal(err)
	}
	for settings, want := range map[string]string{
		"key_file = '/key'\nbogus = 1": "nicd.toml: line 2: bogus: unknown key",
		"":                             "key_file: missing",
		"key_file = '/key'\n[[node]]\nname = 'z'\nport = [{ address = '10.0.0.9' }]": "no [[node]] entry",
	} {
		if err := write(f, settings, nodes[0]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	files, _ := os.ReadDir(dir)
	if _, got := f.read(); !reflect.DeepEqual(got, nodes) || len(files) != 1 {
		t.Errorf("got %+v in %v", got, files)
	}
}

// The command leave may run while the agent is about to write, and a new file would let the daemon start again.
func TestAFileThatIsSetAsideDoesNotReturn(t *testing.T) {
	f := configFile(filepath.Join(t.TempDir(), "nicd.toml"))
	self := nodeAt("a", "10.0.0.1")
	err := errors.Join(write(f, "key_file = '/key'", self), f.setAside(), write(f, "key_file = '/key'", self))
	if err != nil || f.isValid() {
		t.Errorf("the daemon has a file, or the error is %v", err)
	}
}

// Whatever a peer publishes, this node's file must be valid and must read back as it was written.
func FuzzRecord(f *testing.F) {
	f.Add(`[{"address": "10.0.0.2", "device": "eth0", "rail": "r0", "weight": 1}]`)
	f.Fuzz(func(t *testing.T, ports string) {
		members, _ := chooseMembers(nodeAt("a", "10.0.0.1"), nil, []record{{name: "b", ports: ports}}, nil)
		if len(members) == 1 {
			return
		}
		file := configFile(filepath.Join(t.TempDir(), "nicd.toml"))
		err := write(file, "key_file = '/key'", members...)
		if _, got := file.read(); err != nil || !reflect.DeepEqual(got, members) {
			t.Errorf("wrote %+v, and read %+v, %v", members, got, err)
		}
	})
}

func TestAConditionChangesOnlyOnceItHasLasted(t *testing.T) {
	var s settler
	var got []string
	for second, status := range strings.Fields("False False False True False True True True Unknown True") {
		s.observe(time.Unix(int64(second), 0), condition{Status: status}, 2*time.Second)
		got = append(got, s.settled.Status)
	}
	if want := "  False False False False False True True True"; strings.Join(got, " ") != want {
		t.Errorf("got %q", got)
	}
}

func TestWhatIsReported(t *testing.T) {
	down := conditionsOf(api.Status{}, errors.New("no daemon"))
	alone := conditionsOf(api.Status{Protected: true}, nil)
	got := []string{down[0].Status, down[1].Status, alone[0].Status, alone[1].Status}
	if !reflect.DeepEqual(got, []string{isUnknown, isTrue, isFalse, isTrue}) {
		t.Fatalf("got %+v and %+v", down, alone)
	}
	reworded := alone
	reworded[1].Message = "other words"
	for i, test := range []struct {
		current [2]condition
		age     time.Duration
		want    bool
	}{
		{down, 0, true},
		{reworded, time.Second, false},
		{reworded, time.Minute, true},
		{alone, time.Minute, false},
		{alone, time.Hour, true},
	} {
		if isDue(test.current[:], alone[:], test.age) != test.want {
			t.Errorf("case %d: want %t", i, test.want)
		}
	}

	first, changes := stamp(time.Unix(1, 0), alone[:], nil)
	if len(changes) != 1 || changes[0].Type != unprotected {
		t.Errorf("the first report has the events %+v", changes)
	}
	second, changes := stamp(time.Unix(2, 0), down[:], first)
	if len(changes) != 1 || second[0].Transition.Unix() != 2 || second[1].Transition.Unix() != 1 {
		t.Errorf("got %+v, with the events %+v", second, changes)
	}
}
