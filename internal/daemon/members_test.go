package daemon

import (
	"net/netip"
	"testing"

	"github.com/nicd/nicd/internal/cluster"
)

func TestDescribeChange(t *testing.T) {
	node := func(name, address string) cluster.Node {
		return cluster.Node{Name: name, Ports: []cluster.Port{{Address: netip.MustParseAddr(address)}}}
	}
	viewWith := func(peers ...cluster.Node) *cluster.View {
		view, err := cluster.NewView(append(peers, node("a", "192.0.2.1")), "a")
		if err != nil {
			t.Fatal(err)
		}
		return view
	}
	b, c := node("b", "192.0.2.2"), node("c", "192.0.2.3")
	for want, after := range map[string]*cluster.View{
		"other ranks":               viewWith(b),
		"c joined":                  viewWith(b, c),
		"b was taken out":           viewWith(),
		"b has other ports":         viewWith(node("b", "192.0.2.9")),
		"c joined, b was taken out": viewWith(c),
	} {
		if got := describeChange(viewWith(b), after); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
