package hold

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/cluster"
)

// An ChangeSet is what one switch does to the books.
type ChangeSet struct {
	Claim
	Changes []Change `json:"changes,omitempty"`
	Pause   bool     `json:"pause,omitempty"`
	Resume  bool     `json:"resume,omitempty"`
	// Force goes on past links that cannot move and runtimes that object.
	Force bool `json:"force,omitempty"`
	// Skipped are the nodes that are left out, with the links to them.
	Skipped []string `json:"skipped,omitempty"`
}

// A Change holds a port, or lifts the owner's hold and calls the port's links home.
type Change struct {
	Port netip.Addr `json:"port"`
	Hold bool       `json:"hold"`
	// Label names the port as it was asked for, such as "rank 0 (a/eth0)".
	Label string `json:"label"`
}

// Ports returns the ports that the intent changes.
func (i ChangeSet) Ports() []netip.Addr {
	ports := make([]netip.Addr, len(i.Changes))
	for n, change := range i.Changes {
		ports[n] = change.Port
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
		if first, seen := firsts[change.Port]; !seen {
			firsts[change.Port], merged = change, append(merged, change)
		} else if first.Hold != change.Hold {
			return nil, fmt.Errorf("%s and %s are one port, which cannot be both held and released", first.Label, change.Label)
		}
	}
	return merged, nil
}

// IsPause reports whether the intent is a pause or a resume. Those must work when disks do not, as they are how an
// operator gets nicd out of the way.
func (i ChangeSet) IsPause() bool { return i.Pause || i.Resume }
