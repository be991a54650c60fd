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
	// State is "unreachable", "faulty" if a fault is this node's own, "affected" by another's or by an order, or "ok".
	State   string `json:"state"`
	Version string `json:"version"`
	Config  string `json:"config"`
	Summary string `json:"summary"`
	// Reason is the worst that is amiss.
	Reason string `json:"reason"`
}

// The states of a Brief.
const (
	NodeUnreachable = "unreachable"
	NodeFaulty      = "faulty"
	NodeAffected    = "affected"
	NodeOK          = "ok"
)

// NodeStates are the worst first.
var NodeStates = []string{NodeUnreachable, NodeFaulty, NodeAffected, NodeOK}

// NodeSummary sums the status up.
func (s Status) NodeSummary(now time.Time) NodeSummary {
	brief := NodeSummary{Node: s.Node, State: NodeOK, Version: s.Version, Config: s.Config, Summary: s.Summary()}
	if health := s.Health(false); !health.Healthy {
		brief.State, brief.Reason = NodeFaulty, health.Message
	} else if at := slices.IndexFunc(s.Ports, Port.hasLostItsSwitch); at >= 0 {
		brief.State = NodeAffected
		brief.Reason = s.Ports[at].Device + " has no carrier, like other nodes' ports: look at their switch"
	} else if faults := s.faults(1); len(faults) > 0 {
		brief.State, brief.Reason = NodeAffected, "to "+faults[0].Peer+": "+faults[0].Reason
	} else if trouble := s.troubleBesidesLinks(now); trouble != "" {
		brief.State, brief.Reason = NodeAffected, trouble
	}
	return brief
}

func (s Status) troubleBesidesLinks(now time.Time) string {
	const passingDoubt = 2 * time.Second // every switch has some
	for _, port := range s.Ports {
		if port.RDMA != nil && port.RDMA.GIDIndex == nil {
			return port.RDMA.Name() + " " + port.RDMA.Condition()
		}
	}
	for _, sw := range s.Switches {
		if sw.State == SwitchInDoubt && now.Sub(sw.Since) > passingDoubt {
			return "switch " + sw.ID + " is in doubt"
		}
	}
	if s.Etcd != nil && s.Etcd.State != StateUp {
		return "etcd is unreachable: " + s.Etcd.Reason
	}
	return strings.Join(s.Warnings(), "; ")
}

// Warnings are the node's troubles that cost no protection.
func (s Status) Warnings() (warnings []string) {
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
	// Nodes are the worst first. Among equals, those with a rare version or configuration come first.
	Nodes []NodeSummary `json:"nodes"`
}

// ClusterOf puts the nodes in order.
func ClusterOf(briefs []NodeSummary) Cluster {
	alike := map[[2]string]int{}
	for _, b := range briefs {
		alike[[2]string{b.Version, b.Config}]++
	}
	slices.SortStableFunc(briefs, func(a, b NodeSummary) int {
		return cmp.Or(slices.Index(NodeStates, a.State)-slices.Index(NodeStates, b.State), alike[[2]string{a.Version, a.Config}]-alike[[2]string{b.Version, b.Config}])
	})
	return Cluster{briefs}
}
