package report

import (
	"fmt"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/support/text"
)

// Status returns an engine's whole status, for a caller that holds no lock.
func Status(engine *failover.Engine, now time.Time) api.Status {
	node := engine.SnapshotNode()
	status := api.Status{Ports: make([]api.Port, len(node.Ports))}
	SetNode(&status, node)
	for part := (failover.Part{}); !part.IsLast; {
		part = engine.SnapshotPeers(now, len(status.Peers), part)
		AddPart(&status, part)
	}
	return status
}

// SetNode begins a status, which must have an entry for each port. The fields that the engine does not know are kept.
func SetNode(status *api.Status, node failover.NodeSnapshot) {
	status.Node = node.Name
	status.Version = node.Hello.Version
	status.Config = fmt.Sprintf("%x", node.Hello.Config)
	status.Paused = node.Paused
	status.Observing = node.Observing
	status.Peers = []api.Peer{}
	status.Links = []api.Link{}
	if !node.Observing {
		status.Protected = node.Protected
		status.Moves = node.Moves
	}
	for i, p := range node.Ports {
		setPort(&status.Ports[i], p)
	}
}

// AddPart adds some peers and their links to a status that SetNode has begun.
func AddPart(status *api.Status, part failover.Part) {
	status.Protected = status.Protected && !part.HasUnprotected
	for _, p := range part.Peers {
		status.Peers = append(status.Peers, peer(p))
	}
	for i := range part.Links {
		described := link(&part.Links[i])
		if status.Observing {
			markObserved(&described, part.Links[i].Home)
		}
		status.Links = append(status.Links, described)
	}
}

func setPort(status *api.Port, p failover.PortSnapshot) {
	status.Device = p.Device
	status.Address = p.Address
	status.Rail = p.Rail
	status.State = api.StateUp
	status.Held = len(p.Holds) > 0
	status.Blame = blames[p.Blame].name
	status.CommonFault = p.HasCommonFault
	status.Paths = api.Paths(p.Paths)
	status.Probes = api.Probes{
		Sent: p.Probes.Sent, Lost: p.Probes.Lost, Timed: p.Probes.Timed, Delay: p.Probes.Delay,
		Refused: status.Probes.Refused,
	}
	switch {
	case p.Fault.Cause != failover.NoCause:
		status.State = api.StateDown
		status.Why = explain(p.Fault)
	case status.Held:
		status.Why = api.Why{Code: api.CodeHeld, Reason: "held " + text.List(p.Holds)}
	case !p.HasLinks:
		status.Why = api.Why{Code: api.CodeNoLinks, Reason: "no peer has a port on its rail, or answers it"}
	default:
		status.Why = api.Why{Code: api.CodeOK}
	}
	status.Since = p.Since
}

func peer(p failover.PeerSnapshot) api.Peer {
	status := api.Peer{
		Name: p.Name, State: api.StateAbsent, Version: text.Printable(p.Version), ConfigDiffers: p.ConfigDiffers,
	}
	switch p.State {
	case failover.PeerAbsent:
		status.Why = api.Why{Code: api.CodeNoHello, Reason: "no nicd on " + p.Name + " has said hello"}
	case failover.PeerObserving:
		status.Why = api.Why{Code: api.CodeObserving, Reason: "nicd on " + p.Name + " is only observing"}
	case failover.PeerLeft:
		status.Why = api.Why{Code: api.CodeLeft, Reason: "nicd has left " + p.Name}
	case failover.PeerPresent:
		status.State = api.StateUp
		status.Code = api.CodeOK
	case failover.PeerUnresponsive:
		status.State = api.StateDown
		status.Why = api.Why{Code: api.CodePeerQuiet, Reason: "nicd on " + p.Name + " does not answer"}
	}
	if p.KeyMismatch {
		status.Code = api.CodeKeyMismatch
		status.Reason = p.Name + " has another cluster key, or other names for the nodes"
	}
	status.Since = p.Since
	return status
}
