package switchover

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/support/text"
)

// A Command is an order that has been checked against its group.
type Command struct {
	commands.Order
	changes []hold.Change
	invalid *commands.Failure

	// call is set for SetPorts. So is nodes, the group's nodes, if the rank is the one that leads.
	call  commit.Call
	nodes []string
}

// NewCommand checks an order. Its cost grows with the group, so call it outside the lock that failovers need.
func NewCommand(order commands.Order, rank uint32, group *cluster.Group, directory cluster.Directory) Command {
	if order.Command != commands.Switch && order.Command != commands.SetPorts {
		return Command{Order: order}
	}
	order.Request = order.Request.Sorted()
	changes, err := hold.ChangesOf(order.Request, group, directory)
	if err != nil {
		return Command{Order: order, invalid: commands.Failf(commands.Para, "%v", err)}
	}
	c := Command{Order: order, changes: changes}
	if order.Command == commands.SetPorts {
		words := make([]string, len(order.Request))
		for i, choice := range order.Request {
			words[i] = choice.String()
		}
		digest := sha256.Sum256([]byte(strings.Join(words, " ")))
		c.call = commit.Call{
			Rank: rank, GroupDigest: group.Digest, RequestDigest: fmt.Sprintf("%.16x", digest), Words: text.List(words),
		}
		if rank == group.First() {
			c.nodes = directory.NodesOf(group.Ports())
		}
	}
	return c
}

// RankHere explains why a rank cannot attach on this node, or returns nil.
func RankHere(rank uint32, group *cluster.Group, view *cluster.View) *commands.Failure {
	address, known := group.Address(rank)
	if !known {
		return commands.Failf(commands.Para, "%v", group.LacksRank(rank))
	}
	if place, _ := view.Place(address); place.Node != view.Self.Name {
		return commands.Failf(commands.Para, "rank %d is %s, and this is node %s", rank, place, view.Self.Name)
	}
	return nil
}
