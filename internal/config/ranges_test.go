package config

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

const withEtcd = "key_file = \"key\"\n[etcd]\nendpoints = [\"http://e:1\"]\n"

const ranged = withEtcd + `
[[node]]
name = "gpu[008-011]"
port = [
  { address = "10.0.0.[8-11]", device = "eth0", rail = "r0", rank = "[0-6:2]", backup = ["10.1.0.[8-11]"] },
  { address = "10.1.0.[8-11]", device = "eth1", weight = 2, prefixes = ["10.244.[8-11].0/24"], backup = ["eth0"] },
  { address = "fd00::[0x8-0xb]", device = "ens[8-11]" },
]

[[node]]
name = "login"
port = [{ address = "10.0.0.200", rank = 1 }]
`

// listed is ranged, written out.
func listed() string {
	const node = `
		[[node]]
		name = "gpu%03d"
		port = [
{ address = "10.0.0.%[1]d", device = "eth0", rail = "r0", rank = %[2]d, backup = ["10.1.0.%[1]d"] },
{ address = "10.1.0.%[1]d", device = "eth1", weight = 2, prefixes = ["10.244.%[1]d.0/24"], backup = ["eth0"] },
{ address = "fd00::%[1]x", device = "ens%[1]d" },
		]
	`
	content := withEtcd
	for i := range 4 {
		content += fmt.Sprintf(node, 8+i, 2*i)
	}
	return content + ranged[strings.LastIndex(ranged, "[[node]]"):]
}

// The digest and etcd's entries are part of the comparison, so nodes with either form of the file agree.
func TestRangesEqualTheNodesWrittenOut(t *testing.T) {
	want, err := parse([]byte(listed()), "")
	if err != nil || len(want.Nodes) != 5 {
		t.Fatalf("got %+v, %v", want, err)
	}
	for _, change := range [][2]string{
		{"", ""},
		{"10.0.0.[8-11]", "10.0.0.[008-011]"},
		{"10.0.0.[8-11]", " 10.0.0.[ 8 - 9, 10-11 ] "},
		{"10.0.0.[8-11]", "10.0.0.[8-9], 10.0.0.1[0-1]"},
		{"gpu[008-011]", "gpu008,gpu009,gpu0[10-11]"},
		{"[0x8-0xb]", "[0X8-B]"},
		{"[0-6:2]", "0,2,4,6"},
	} {
		got, err := parse([]byte(strings.Replace(ranged, change[0], change[1], 1)), "")
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("with %q: got %+v, %v", change[1], got, err)
		}
	}
	got, err := parse([]byte(strings.Replace(ranged, "10.0.0.[8-11]", "10.0.0.[8-11]/24", 1)), "")
	if err != nil || got.Digest() != want.Digest() {
		t.Errorf("with a prefix length: got %+v, %v", got, err)
	}
}

func TestErrorsInARangeNameTheNode(t *testing.T) {
	for _, test := range []struct{ from, to, want string }{
		{"10.0.0.[8-11]", "10.0.0.[8-10]", `gives 3 values for 4 nodes: node "gpu011" gets none`},
		{"10.0.0.[8-11]", "10.0.0.[8-12]", `"10.0.0.12" is left over after node "gpu011"`},
		{"10.0.0.[8-11]", "10.0.0.[254-257]", `node "gpu010", port 1: address: "10.0.0.256" is not an IP address`},
		{"10.0.0.[8-11]", "10.0.0.8", `node "gpu[008-011]", port 1: address: "10.0.0.8" gives 1 value for 4 nodes`},
		{"10.0.0.[8-11]", "10.0.0.{8..11}", "write a range in brackets"},
		{"10.0.0.[8-11]", "10.0.0.[8\u201311]", `"8\u201311" is not a number or a rising range`},
		{"10.0.0.[8-11]", "10.0.0.[11-8]", "rising range"},
		{"10.0.0.[8-11]", "10.0.0.[8-11", "a bracket or a comma is out of place"},
		{"10.0.0.[8-11]", "10.0.0.[" + strings.Repeat("1,", 600) + "1]", "at most 1024 bytes"},
		{`address = "10.0.0.[8-11]", `, "", `node "gpu008", port 1: address: missing`},
		{"10.0.0.200", "10.0.0.9", `10.0.0.9 is already used by node "gpu009", port 1`},
		{`"login"`, `"gpu010"`, "node 2: name: gpu010 is already used by node 1"},
		{"gpu[008-011]", "gpu", "gives 4 values for 1 node"},
		{"gpu[008-011]", "", "node 1: name: missing"},
		{"gpu[008-011]", "gpu[1-99999]", "names 99999 nodes, and a cluster may have 16384"},
		{"[0x8-0xb]", "[8-12]", "a range is decimal unless"},
		{`"[0-6:2]"`, "0", `4 nodes cannot share a rank: write a range in quotes, such as "[0-3]"`},
		{`"[0-6:2]"`, "[0, 2, 4, 6]", "rank: want a whole number or"},
		{`"[0-6:2]"`, `"r[0-3]"`, "rank: want a whole number or"},
		{`"[0-6:2]"`, `""`, "rank: want a whole number or"},
		{"[0-6:2]", "[0-3]", `node "login", port 1: rank: 1 is already used by node "gpu009", port 1`},
		{"rank = 1 ", `rank = "1" `, `node "login", port 1: rank: want a whole number`},
		{"10.244.[8-11].0/24", "10.244.8.0/24", `prefixes: "10.244.8.0/24" gives 1 value for 4 nodes`},
		{`"r0"`, `"r[0-1]"`, `rail: "r[0-1]" gives 2 values for 4 nodes`},
		{`["10.1.0.[8-11]"]`, `["10.1.0.8"]`, `node "gpu009", port 1: backup: "10.1.0.8" is not another port`},
	} {
		_, err := parse([]byte(strings.Replace(ranged, test.from, test.to, 1)), "")
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("with %.40q: got %v, want %q", test.to, err, test.want)
		}
	}
}

func TestBracketsInASingleNodesNameStayAsTheyAre(t *testing.T) {
	const content = "key_file = 'key'\n[[node]]\nname = 'n[1-2]'\nport = [{ address = '10.0.0.1', rail = 'r[0]' }]"
	c, err := parse([]byte(content), "")
	if err != nil {
		t.Fatal(err)
	}
	if len(c.Nodes) != 1 || c.Nodes[0].Name != "n[1-2]" || c.Nodes[0].Ports[0].Rail != "r[0]" {
		t.Errorf("got %+v", c.Nodes)
	}
	if got := c.Warnings(); len(got) != 1 || !strings.Contains(got[0], "is one node") {
		t.Errorf("got the warnings %q", got)
	}
}

func TestRangesFillTheLargestClusterAndNoMore(t *testing.T) {
	const full = "[[node]]\nname = 'n[1-16384]'\nport = [{ address = '10.0.[0-127].[1-128]' }]\n"
	c, err := parse([]byte(full), "")
	if err != nil || len(c.Nodes) != MaxNodes || c.Nodes[128].Ports[0].Address.String() != "10.0.1.1" {
		t.Fatalf("got the error %v, or the wrong nodes", err)
	}
	_, err = parse([]byte(full+"[[node]]\nname = 'm[1-2]'\nport = [{ address = '10.1.0.[1-2]' }]"), "")
	if err == nil || !strings.Contains(err.Error(), `node "m1": a cluster may have at most 16384 nodes`) {
		t.Errorf("got %v", err)
	}
}
