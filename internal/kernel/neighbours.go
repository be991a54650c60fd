package kernel

import (
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// A NeighbourTable compares the entries that nicd needs with the kernel's limit, for one IP version.
type NeighbourTable struct {
	Version       string // "ipv4" or "ipv6"
	Needed, Limit int
}

// Fix returns a command that makes the table large enough.
func (t NeighbourTable) Fix() string {
	return fmt.Sprintf("sysctl -w net.%[1]s.neigh.default.gc_thresh2=%[2]d net.%[1]s.neigh.default.gc_thresh3=%[3]d",
		t.Version, 2*t.Needed, 4*t.Needed)
}

// NeighbourTables returns the tables that nicd uses. Each path that crosses no router needs one entry, since probes
// keep all such neighbours resolved.
func NeighbourTables(view *cluster.View, ports []linkstate.Port) (tables []NeighbourTable, _ error) {
	needed := map[int]int{}
	for path := range view.PathIDs() {
		pair := view.Paths[path]
		if remote := view.Remote(path).Address; ports[pair.Local].Subnet.Contains(remote) {
			needed[rtnl.Family(remote)]++
		}
	}
	// The limit is read over netlink, because the sysctl exists only in the initial network namespace.
	const threshold3, headerSize = 4, 4
	messages, err := rtnl.Dump(unix.RTM_GETNEIGHTBL, &nl.RtGenMsg{})
	for _, message := range messages {
		attributes, _ := rtnl.Attributes(message, headerSize)
		limit, family := int(rtnl.Uint32(attributes[threshold3])), int(message[0])
		if limit > 0 && needed[family] > 0 {
			version := map[int]string{unix.AF_INET: "ipv4", unix.AF_INET6: "ipv6"}[family]
			tables = append(tables, NeighbourTable{Version: version, Needed: needed[family], Limit: limit})
		}
	}
	return tables, err
}

func refuseOverflow(tables []NeighbourTable, err error) error {
	for _, t := range tables {
		if t.Needed >= t.Limit {
			return fmt.Errorf("nicd would keep %d neighbours resolved and the kernel's table holds %d, "+
				"so all traffic would suffer: run %q", t.Needed, t.Limit, t.Fix())
		}
	}
	return err
}
