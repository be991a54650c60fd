package api

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// A NodeSummary is one node's view, in short.
type NodeSummary struct {
	Node string `json:"node"`
	// State is one of NodeStates.
	State   string `json:"state"`
	Version string `json:"version"`
	Config  string `json:"config"`
	Summary string `json:"summary"`
	// Reason describes the node's worst trouble.
	Reason string `json:"reason"`
}

// The states of a NodeSummary. A faulty node has a fault of its own. An affected node suffers from a fault elsewhere or
// from an operator's command, or has a warning.
const (
	NodeUnreachable = "unreachable"
	NodeFaulty      = "faulty"
	NodeAffected    = "affected"
	NodeOK          = "ok"
)

// NodeStates lists the states, the worst first.
var NodeStates = []string{NodeUnreachable, NodeFaulty, NodeAffected, NodeOK}

// NodeSummary returns the node's line in the cluster's status.
func (s Status) NodeSummary(now time.Time) NodeSummary {
	summary := NodeSummary{Node: s.Node, State: NodeOK, Version: s.Version, Config: s.Config, Summary: s.Summary()}
	if health := s.Health(false); !health.Healthy {
		summary.State = NodeFaulty
		summary.Reason = health.Message
	} else if at := slices.IndexFunc(s.Ports, Port.hasLostItsSwitch); at >= 0 {
		summary.State = NodeAffected
		summary.Reason = s.Ports[at].Device + " has no carrier, like other nodes' ports: look at their switch"
	} else if faults := s.faults(1); len(faults) > 0 {
		summary.State = NodeAffected
		summary.Reason = "to " + faults[0].Peer + ": " + faults[0].Reason
	} else if trouble := s.troubleBesidesLinks(now); trouble != "" {
		summary.State = NodeAffected
		summary.Reason = trouble
	}
	return summary
}

func (s Status) troubleBesidesLinks(now time.Time) string {
	const normalDoubt = 2 * time.Second // every switch is in doubt briefly
	for _, port := range s.Ports {
		if port.RDMA != nil && port.RDMA.GIDIndex == nil {
			return port.RDMA.Name() + " " + port.RDMA.Condition()
		}
	}
	for _, sw := range s.Switches {
		if sw.State == SwitchInDoubt && now.Sub(sw.Since) > normalDoubt {
			return "switch " + sw.ID + " is in doubt"
		}
	}
	if reason := s.Outside.Unprotected(); reason != "" {
		return "toward hosts without nicd: " + reason
	}
	if s.Etcd != nil && s.Etcd.State != StateUp {
		return "etcd is unreachable: " + s.Etcd.Reason
	}
	return strings.Join(s.Warnings(), "; ")
}

// Warnings lists the node's troubles that no link shows.
func (s Status) Warnings() (warnings []string) {
	if s.RoutesError != "" {
		warnings = append(warnings, "a port that is set down or removed may not fail over: "+s.RoutesError)
	}
	if s.DiskError != "" {
		warnings = append(warnings, "cannot write to the state directory: "+s.DiskError)
	}
	if s.RefusedReload != nil {
		warnings = append(warnings, "the last reload was refused: "+s.RefusedReload.Reason)
	}
	return warnings
}

// Cluster is the body of GET /v1/cluster.
type Cluster struct {
	// Nodes are sorted worst first. Within a state, nodes with a rare version or configuration come first.
	Nodes []NodeSummary `json:"nodes"`
}

// ClusterOf sorts the summaries, in place, into a Cluster.
func ClusterOf(nodes []NodeSummary) Cluster {
	alike := map[[2]string]int{}
	for _, node := range nodes {
		alike[[2]string{node.Version, node.Config}]++
	}
	slices.SortStableFunc(nodes, func(a, b NodeSummary) int {
		return cmp.Or(
			slices.Index(NodeStates, a.State)-slices.Index(NodeStates, b.State),
			alike[[2]string{a.Version, a.Config}]-alike[[2]string{b.Version, b.Config}],
		)
	})
	return Cluster{nodes}
}
