package members

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/config"
)

func entry(name, address string) config.NodeEntry {
	return config.NodeEntry{Name: name, Ports: []config.PortEntry{{Address: address}}}
}

func TestTheOrderOfRecordsDoesNotMatter(t *testing.T) {
	seeds := uint64(100)
	if testing.Short() {
		seeds = 20
	}
	for seed := range seeds {
		random, truth, late := rand.New(rand.NewPCG(seed, 0)), Members{}, Members{}
		var records []Member
		for i := range 20 {
			e := entry(fmt.Sprint("n", random.IntN(4)), fmt.Sprint("10.0.0.", 1+i))
			if random.IntN(3) == 0 {
				e.Ports = nil
			}
			m := truth.Next(time.Unix(random.Int64N(10), 0), e) // the clocks are all wrong
			records = append(records, m)
			if !truth.Learn(m) {
				t.Fatalf("seed %d: %v does not supersede the last", seed, m)
			}
		}
		for _, i := range random.Perm(2 * len(records)) {
			late.Learn(records[i/2])
		}
		if !reflect.DeepEqual(late, truth) {
			t.Errorf("seed %d: got %v, want %v", seed, late, truth)
		}
	}
}

func TestANewcomerCannotDisplaceAMember(t *testing.T) {
	ms := Members{}
	for serial, e := range []config.NodeEntry{
		entry("z", "10.0.0.2"),
		entry("b", "10.0.0.2"),
		entry("c", "10.0.0.1"),
		entry("d", "nonsense"),
		{Name: "gone"},
		entry("e", "10.0.0.5"),
	} {
		ms.Learn(Member{e, int64(serial + 1)})
	}
	own := []config.NodeEntry{entry("m", "10.0.0.1")}
	whole, leftOut := ms.Complete(&config.Config{Etcd: &config.Etcd{Entries: own}})
	var names []string
	for _, node := range whole.Nodes {
		names = append(names, node.Name)
	}
	const clash = `10.0.0.2 is already used by node "z"`
	if fmt.Sprint(names) != "[e m z]" || len(leftOut) != 3 || !strings.Contains(leftOut[0], clash) {
		t.Errorf("admitted %v, and left out %q", names, leftOut)
	}
}

func withPrefix(e config.NodeEntry, prefix string) config.NodeEntry {
	e.Ports[0].Prefixes = []string{prefix}
	return e
}

func TestAMemberWhosePrefixIsTakenStaysWithoutIt(t *testing.T) {
	ms, own := Members{}, withPrefix(entry("a", "10.0.0.1"), "10.244.1.0/24")
	ms.Learn(Member{withPrefix(entry("b", "10.0.0.2"), "10.244.1.0/24"), 1})
	ms.Learn(Member{withPrefix(entry("c", "10.0.0.3"), "10.244.3.0/24"), 2})
	whole, leftOut := ms.Complete(&config.Config{Etcd: &config.Etcd{Entries: []config.NodeEntry{own}}})
	var got []string
	for _, node := range whole.Nodes {
		got = append(got, fmt.Sprint(node.Name, node.Ports[0].Prefixes))
	}
	if fmt.Sprint(got) != "[a[10.244.1.0/24] b[] c[10.244.3.0/24]]" {
		t.Errorf("admitted %v", got)
	}
	if len(leftOut) != 1 || !strings.HasPrefix(leftOut[0], `leaving out the prefixes of the member "b"`) {
		t.Errorf("left out %q", leftOut)
	}
	if err := ms.Objection(own); err != nil {
		t.Errorf("the node may not publish itself: %v", err)
	}
}

func TestACopyThatAnOlderVersionStoredGetsItsPrefixesBack(t *testing.T) {
	stripped, whole := Member{entry("b", "10.0.0.2"), 1}, Member{withPrefix(entry("b", "10.0.0.2"), "10.9.0.0/24"), 1}
	ms := Members{"b": stripped}
	if !ms.Learn(whole) || ms.Learn(whole) || ms.Learn(stripped) {
		t.Errorf("the members are %v", ms)
	}
}

func TestAllMembersGiveAClashingRankToTheOlder(t *testing.T) {
	older, newer := entry("z", "10.0.0.1"), entry("a", "10.0.0.2")
	older.Ports[0].Rank = new(0)
	newer.Ports[0].Rank = new(0)
	ms := Members{"z": {older, 1}, "a": {newer, 2}}
	for _, self := range []config.NodeEntry{older, newer} {
		whole, leftOut := ms.Complete(&config.Config{Etcd: &config.Etcd{Entries: []config.NodeEntry{self}}})
		if fmt.Sprint(whole.Ranks) != "[10.0.0.1]" || len(whole.Nodes) != 2 || len(leftOut) != 1 {
			t.Errorf("%s sees the ranks %v, and leaves out %q", self.Name, whole.Ranks, leftOut)
		}
	}
}
