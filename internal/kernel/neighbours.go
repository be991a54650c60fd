package kernel

import (
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// A NeighbourTable is what nicd needs of the kernel's table for one IP version.
type NeighbourTable struct {
	Version       string // "ipv4" or "ipv6"
	Needed, Limit int
}

// Fix gives a command that makes room.
func (t NeighbourTable) Fix() string {
	return fmt.Sprintf(
		"sysctl -w net.%[1]s.neigh.default.gc_thresh2=%[2]d net.%[1]s.neigh.default.gc_thresh3=%[3]d",
		t.Version,
		2*t.Needed,
		4*t.Needed,
	)
}

// NeighbourTables counts a neighbour for each path that crosses no router, since probes keep them all resolved.
func NeighbourTables(view *cluster.View, ports []linkstate.Port) (tables []NeighbourTable, _ error) {
	needed := map[int]int{}
	for path := range view.PathIDs() {
		pair := view.Paths[path]
		if remote := view.Remote(path).Address; ports[pair.Local].Subnet.Contains(remote) {
			needed[rtnl.Family(remote)]++
		}
	}
	// Unlike the sysctl, this can be read in any network namespace.
	const threshold3, headerSize = 4, 4
	messages, err := rtnl.Dump(unix.RTM_GETNEIGHTBL, &nl.RtGenMsg{})
	for _, message := range messages {
		attributes, _ := rtnl.Attributes(message, headerSize)
		if limit, family := int(rtnl.Uint32(attributes[threshold3])), int(message[0]); limit > 0 && needed[family] > 0 {
			tables = append(
				tables,
				NeighbourTable{
					map[int]string{unix.AF_INET: "ipv4", unix.AF_INET6: "ipv6"}[family],
					needed[family],
					limit,
				},
			)
		}
	}
	return tables, err
}

func refuseOverflow(tables []NeighbourTable, err error) error {
	for _, t := range tables {
		if t.Needed >= t.Limit {
			return fmt.Errorf(
				"nicd would keep %d neighbours resolved and the kernel's table holds %d, "+
					"so all traffic would suffer: run %q",
				t.Needed,
				t.Limit,
				t.Fix(),
			)
		}
	}
	return err
}
