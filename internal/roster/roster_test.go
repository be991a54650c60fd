package roster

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

func TestTheOrderOfNewsDoesNotMatter(t *testing.T) {
	for seed := range uint64(100) {
		random, truth, late := rand.New(rand.NewPCG(seed, 0)), Roster{}, Roster{}
		var news []Member
		for i := range 20 {
			e := entry(fmt.Sprint("n", random.IntN(4)), fmt.Sprint("10.0.0.", 1+i))
			if random.IntN(3) == 0 {
				e.Ports = nil
			}
			m := truth.Next(time.Unix(random.Int64N(10), 0), e) // the clocks are all wrong
			if news = append(news, m); !truth.Learn(m) {
				t.Fatalf("seed %d: %v does not supersede the last", seed, m)
			}
		}
		for _, i := range random.Perm(2 * len(news)) {
			late.Learn(news[i/2])
		}
		if !reflect.DeepEqual(late, truth) {
			t.Errorf("seed %d: got %v, want %v", seed, late, truth)
		}
	}
}

func TestANewcomerCannotDisplaceAMember(t *testing.T) {
	r := Roster{}
	for serial, e := range []config.NodeEntry{entry("z", "10.0.0.2"), entry("b", "10.0.0.2"), entry("c", "10.0.0.1"), entry("d", "nonsense"), {Name: "gone"}, entry("e", "10.0.0.5")} {
		r.Learn(Member{e, int64(serial + 1)})
	}
	whole, leftOut := r.Complete(&config.Config{Etcd: &config.Etcd{Entries: []config.NodeEntry{entry("m", "10.0.0.1")}}})
	var names []string
	for _, node := range whole.Nodes {
		names = append(names, node.Name)
	}
	if fmt.Sprint(names) != "[e m z]" || len(leftOut) != 3 || !strings.Contains(leftOut[0], `10.0.0.2 is already used by node "z"`) {
		t.Errorf("admitted %v, and left out %q", names, leftOut)
	}
}
