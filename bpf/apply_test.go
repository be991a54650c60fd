package bpf

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/nicd/nicd/internal/cluster"
)

// randomView is a flat fabric from which any node but the first, and any port but a node's first, may be missing.
func randomView(t *testing.T, random *rand.Rand) *cluster.View {
	var nodes []cluster.Node
	for n := range 2 + random.IntN(12) {
		node := cluster.Node{Name: fmt.Sprint("n", n)}
		for p := range 5 {
			if p == 0 || random.IntN(4) > 0 {
				address := netip.AddrFrom4([4]byte{10, 0, byte(p), byte(n + 1)})
				node.Ports = append(node.Ports, cluster.Port{Address: address})
			}
		}
		if n == 0 || random.IntN(4) > 0 {
			nodes = append(nodes, node)
		}
	}
	view, err := cluster.NewView(nodes, "n0")
	must(t, err)
	return view
}

func TestWhatRemainsInAViewKeepsItsState(t *testing.T) {
	skipIfShort(t)
	type ends [2]netip.Addr
	type state struct {
		active ends
		label  uint8
		probe  string
	}
	random := rand.New(rand.NewPCG(1, 2))
	options := Options{Port: nicdPortNumber}
	d, err := Load(twoRails(t, "192.0.2."), options, nil, kernelTypes)
	must(t, err)
	defer func() { d.Close() }()
	before := map[ends]state{}
	for round := range 40 {
		view := randomView(t, random)
		if d.Serves(view, options) && round%10 != 0 {
			must(t, d.Apply(view))
		} else {
			next, err := Load(view, options, d.Record, kernelTypes)
			must(t, err, d.Close())
			d = next
		}

		endsOf := func(path cluster.PathID) ends { return ends{view.Local(path).Address, view.Remote(path).Address} }
		after, labels := map[ends]state{}, d.Labels()
		table, err := readTable[nicdEnds, uint32](d.byName[nicdMapNicdEnds1])
		must(t, err)
		for link := range view.LinkIDs() {
			home, active := view.Home(link), d.Forwarding(link).Active
			now := state{label: labels[link], probe: string(d.Probe(home))}
			if active != cluster.NoPath {
				now.active = endsOf(active)
			}
			want, remains := before[endsOf(home)]
			if _, pathRemains := view.FindPath(want.active[0], want.active[1]); remains && !pathRemains {
				want.active = endsOf(home)
			}
			want.label = cmp.Or(want.label, now.label)
			if remains && now != want || !remains && active != cluster.NoPath {
				t.Fatalf("round %d: the link %v is %+v, want %+v", round, endsOf(home), now, want)
			}
			slot, found := table[d.path(home).key().ends]
			if !found || slot != d.slots.paths[home] || len(table) != len(view.Paths) {
				t.Fatalf("round %d: the programs would not find %v", round, endsOf(home))
			}

			paths := slices.Collect(view.PathsOf(view.Paths[home].Peer))
			active = paths[random.IntN(len(paths))]
			d.Steer(link, cluster.Forwarding{Active: active, Standby: cluster.NoPath})
			now.active = endsOf(active)
			after[endsOf(home)] = now
		}
		before = after
	}
}

func TestALabelNeverNamesTwoPorts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var labels []uint32
		var ports []int
		for range 3 {
			for i := range slices.Backward(ports) {
				if random.IntN(3) == 0 {
					labels = slices.Delete(labels, i, i+1)
					ports = slices.Delete(ports, i, i+1)
				}
			}
			for range random.IntN(20) {
				labels = append(labels, 0)
				ports = append(ports, random.IntN(16))
			}
			before := slices.Clone(labels)
			completeLabels(labels, ports)
			for i, label := range labels {
				first := slices.Index(labels, label)
				isWrong := label > cluster.MaxLabel || before[i] != 0 && label != before[i]
				if isWrong || label != 0 && ports[first] != ports[i] || label == 0 && len(labels) <= cluster.MaxLabel {
					t.Fatalf("ports %v with labels %v got %v", ports, before, labels)
				}
			}
		}
	}
}
