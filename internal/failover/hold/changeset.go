package hold

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/cluster"
)

// A ChangeSet is what one switch does to each node's Set.
type ChangeSet struct {
	Claim
	Changes []Change `json:"changes,omitempty"`
	Pause   bool     `json:"pause,omitempty"`
	Resume  bool     `json:"resume,omitempty"`
	// Ordered is the time by which one node ranks a pause or a resume. It may be later than Since, which must be the
	// same on all nodes, because it names the switch's record in etcd. It is zero in a vote of the first release.
	Ordered time.Time `json:"ordered,omitzero"`
	// Force lets the switch go on despite links that cannot move and runtimes that object.
	Force bool `json:"force,omitempty"`
	// Skipped names the nodes that the switch leaves out, along with the links to those nodes.
	Skipped []string `json:"skipped,omitempty"`
}

// A Change holds a port, or lifts the owner's hold and returns the port's links home.
type Change struct {
	Port netip.Addr `json:"port"`
	Hold bool       `json:"hold"`
	// Label names the port as the request did, such as "rank 0 (a/eth0)".
	Label string `json:"label"`
}

// Ports returns the ports that the change set names.
func (c ChangeSet) Ports() []netip.Addr {
	ports := make([]netip.Addr, len(c.Changes))
	for i, change := range c.Changes {
		ports[i] = change.Port
	}
	return ports
}

// ChangesOf returns the changes that a group's sorted request asks for.
func ChangesOf(request commands.Request, group *cluster.Group, directory cluster.Directory) ([]Change, error) {
	if len(request) == 0 {
		return nil, errors.New("the request names no rank")
	}
	changes := make([]Change, len(request))
	for i, choice := range request {
		address, known := group.Address(choice.Rank)
		if !known {
			return nil, group.LacksRank(choice.Rank)
		}
		if i > 0 && request[i-1].Rank == choice.Rank {
			return nil, fmt.Errorf("rank %d is named twice", choice.Rank)
		}
		place, _ := directory.Place(address)
		changes[i] = Change{address, choice.Backup, fmt.Sprintf("rank %d (%s)", choice.Rank, place)}
	}
	return Merge(changes)
}

// Merge leaves one change for each port, and refuses opposite ones.
func Merge(changes []Change) ([]Change, error) {
	var merged []Change
	firsts := map[netip.Addr]Change{}
	for _, change := range changes {
		first, seen := firsts[change.Port]
		if !seen {
			firsts[change.Port] = change
			merged = append(merged, change)
		} else if first.Hold != change.Hold {
			return nil, fmt.Errorf("%s and %s are one port, which cannot be both held and released",
				first.Label, change.Label)
		}
	}
	return merged, nil
}

// IsPause reports whether the change set is a pause or a resume. Both must work even when disks do not, since a pause
// is how an operator stops nicd from acting.
func (c ChangeSet) IsPause() bool { return c.Pause || c.Resume }
