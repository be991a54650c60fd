package config

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// withPrefixes gives the sample's ports a/eth0, b's IPv4 port and b's IPv6 port the contents of their lists.
func withPrefixes(a, b, b6 string) []byte {
	return []byte(strings.NewReplacer(
		"rank = 0", "rank = 0, prefixes = ["+a+"]",
		"rank = 1", "rank = 1, prefixes = ["+b+"]",
		"weight = 0", "weight = 0, prefixes = ["+b6+"]",
	).Replace(sample))
}

func TestPrefixesAreReadAsMeant(t *testing.T) {
	c, err := parse(withPrefixes(
		`"10.245.0.7", " 10.244.1.9/24 ", "10.244.1.0/24"`, `"::ffff:10.244.0.0/112"`, `"FD01::1/64", "fd02::1"`,
	), "")
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprint(c.Nodes[0].Ports[0].Prefixes, c.Nodes[1].Ports[0].Prefixes, c.Nodes[1].Ports[1].Prefixes)
	if got != "[10.244.1.0/24 10.245.0.7/32] [10.244.0.0/16] [fd01::/64 fd02::1/128]" {
		t.Error(got)
	}
}

func TestBadPrefixesAreRefused(t *testing.T) {
	for _, test := range []struct{ a, b, b6, want string }{
		{a: `"pods"`, want: `node "a", port 1: prefixes: "pods" is not a prefix`},
		{a: `""`, want: `"" is not a prefix`},
		{a: `"10.0.0.0/33"`, want: "is not a prefix"},
		{b6: `"fd01::1%eth0"`, want: "is not a prefix"},
		{a: `"fd01::/64"`, want: "fd01::/64 is not of the same IP version as the port's address, 10.0.0.1"},
		{b: `"10.1.2.3/0"`, want: `node "b", port 1: prefixes: 0.0.0.0/0 is a default route`},
		{b6: `"::/0"`, want: `node "b", port 2: prefixes: ::/0 is a default route`},
		{a: `"127.0.0.1"`, want: "overlaps the loopback range"},
		{a: `"169.254.1.0/24"`, want: "overlaps the link-local range"},
		{a: `"192.0.0.0/2"`, want: "overlaps the multicast range"},
		{b6: `"fe80::/64"`, want: "overlaps the link-local range"},
		{b6: `"ff02::1"`, want: "overlaps the multicast range"},
		{a: `"10.9.0.0/24"`, b: `"10.9.0.1/24"`, want: `10.9.0.0/24 is already used by node "a", port 1`},
		{a: strings.Repeat(`"10.9.0.1",`, 65), want: "want at most 64 for a port, found 65"},
	} {
		_, err := parse(withPrefixes(test.a, test.b, test.b6), "")
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func TestAClusterHasALimitOfPrefixes(t *testing.T) {
	var set NodeSet
	const fit = MaxPrefixes / maxPortPrefixes
	for n := range fit + 1 {
		port := PortEntry{Address: fmt.Sprintf("fd00::%x", n+1)}
		for i := range maxPortPrefixes {
			port.Prefixes = append(port.Prefixes, fmt.Sprintf("fd01:%x:%x::/64", n, i))
		}
		err := set.Add(NodeEntry{Name: fmt.Sprint("n", n), Ports: []PortEntry{port}})
		if (err != nil) != (n == fit) || err != nil && !strings.Contains(err.Error(), "more than 65536 in all") {
			t.Fatalf("node %d: %v", n, err)
		}
	}
}

// Released daemons compute this digest and store these bytes, so a cluster without prefixes must keep both.
func TestPrefixesChangeNothingWhereThereAreNone(t *testing.T) {
	digest := func(content []byte) string {
		c, err := parse(content, "")
		if err != nil {
			t.Fatal(err)
		}
		return fmt.Sprintf("%x", c.Digest())
	}
	const released = "9205f2ceeeef0581"
	if got := digest([]byte(sample)); got != released {
		t.Errorf("the digest is %s", got)
	}
	if digest(withPrefixes(`"10.9.0.0/24"`, "", "")) == released {
		t.Error("the digest ignores prefixes")
	}
	stored, _ := json.Marshal([]PortEntry{{Address: "10.0.0.1"}, {Address: "10.0.0.2", Prefixes: []string{"10.9.0.1"}}})
	if string(stored) != `[{"address":"10.0.0.1"},{"address":"10.0.0.2","prefixes":["10.9.0.1"]}]` {
		t.Errorf("stored as %s", stored)
	}
}
