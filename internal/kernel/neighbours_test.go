package kernel

import (
	"fmt"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

// The limit belongs to the whole machine, so a test may read it and must not lower it.
func TestAClusterThatWouldOverflowTheNeighbourTableIsRefused(t *testing.T) {
	port := func(address string) []cluster.Port { return []cluster.Port{{Address: netip.MustParseAddr(address)}} }
	view, err := cluster.NewView([]cluster.Node{
		{Name: "a", Ports: port("10.0.0.1")},
		{Name: "near", Ports: port("10.0.0.2")},
		{Name: "routed", Ports: port("10.0.1.2")},
	}, "a")
	if err != nil {
		t.Fatal(err)
	}
	tables, err := NeighbourTables(view, []linkstate.Port{{Subnet: netip.MustParsePrefix("10.0.0.0/24")}})
	shown, _ := exec.Command("ip", "-4", "ntable").Output()
	if refuseOverflow(tables, err) != nil || len(tables) != 1 || tables[0].Needed != 1 ||
		!strings.Contains(string(shown), fmt.Sprintf("thresh3 %d ", tables[0].Limit)) {
		t.Fatalf("got %+v, %v, beside:\n%s", tables, err, shown)
	}
	tables[0].Needed = tables[0].Limit
	err = refuseOverflow(tables, nil)
	if err == nil || !strings.Contains(err.Error(), "net.ipv4.neigh.default.gc_thresh3=") {
		t.Errorf("got %v", err)
	}
}
