package main

import (
	"slices"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/linkstate"
)

func (n *node) setCable(rail int, pulled, silent bool) {
	n.logf("%s/eth%d: pulled %t, silent %t", n.name, rail, pulled, silent)
	n.disturbed = n.Now()
	state := linkstate.PortUp
	if pulled {
		state = linkstate.PortNoCarrier
	}
	n.Ports[rail].Silent = silent
	n.Ports[rail].SetState(state)
}

// peerOn returns the node at the far end of a path.
func (n *node) peerOn(path cluster.PathID) *node {
	return n.named(n.View.Peers[n.View.Paths[path].Peer].Name)
}

// reaches reports whether the two-phase commit's messages get to another node. They take any path that works.
func (n *node) reaches(other *node) bool {
	leadsThere := func(path cluster.PathID) bool { return n.peerOn(path) == other && n.Carries(path) }
	return n.side == other.side && slices.ContainsFunc(slices.Collect(n.View.PathIDs()), leadsThere)
}
