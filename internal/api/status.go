// Package api holds the JSON of the control socket. Fields and codes are only ever added.
package api

import (
	"net/netip"
	"time"
)

// Status is a node's whole state.
type Status struct {
	Node    string `json:"node"`
	Version string `json:"version"`
	// Config is a hash of the nodes, their ports and their ranks, which all nodes should share.
	Config string `json:"config"`
	// Protected is set if some peer has said hello, and every link to such a peer is up and has a proven backup.
	// With Outside, its ports must be protected too, and a node without peers needs no more.
	Protected bool `json:"protected"`
	// RoutesPending is set while some link's fallback routes may not be written yet. A link needs them if its home port
	// is set down or removed.
	RoutesPending bool `json:"routes_pending,omitempty"`
	// RoutesError says why the fallback routes cannot be written. Protected is then unset.
	RoutesError string `json:"routes_error,omitempty"`
	// Moves counts the changes of a link's path since the daemon started.
	Moves int `json:"moves"`
	// Repairs counts the kernel's own, brief uses of a backup, with or without a daemon.
	Repairs uint64 `json:"repairs"`
	Ports   []Port `json:"ports"`
	Peers   []Peer `json:"peers"`
	Links   []Link `json:"links"`
	// Paused is set if this node makes no automatic move.
	Paused bool `json:"paused"`
	// Observing is set if this node only reports what it would do.
	Observing bool      `json:"observing"`
	Switches  []Switch  `json:"switches"`
	Runtimes  []Runtime `json:"runtimes"`
	Queues    []Queue   `json:"queues,omitempty"`
	Leases    []Lease   `json:"leases,omitempty"`
	// Outside is nil unless traffic with hosts without nicd is to be protected.
	Outside *Outside `json:"outside,omitempty"`
	Etcd    *Etcd    `json:"etcd,omitempty"`
	// DiskError says why the state directory cannot be written.
	DiskError string `json:"disk_error,omitempty"`
	// RefusedReload is set from a reload that failed until one works.
	RefusedReload *Why       `json:"refused_reload,omitempty"`
	Truncated     *Truncated `json:"abridged,omitempty"`
}

// Why explains a state: Code is for programs and Reason for people. Reason is empty when all is well.
type Why struct {
	Code   string    `json:"code"`
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
}

// The states of ports, peers and links.
const (
	StateUp     = "up"
	StateDown   = "down"
	StateAbsent = "absent"
)

// The codes of Why and Event, besides those of linkstate.PortState.
const (
	CodeOK = "ok"

	// Why a port that is up carries no link.
	CodeNoLinks    = "no-links"
	CodeStuckQueue = "stuck-queue"

	// Why a peer is not up.
	CodeNoHello     = "no-hello"
	CodeKeyMismatch = "key-mismatch"
	CodeObserving   = "observing"
	CodeLeft        = "left"
	CodePeerQuiet   = "peer-quiet"

	// Why a path cannot be used.
	CodePeerPortDown = "peer-port-down"
	CodeSilent       = "silent"
	CodeLossy        = "lossy"
	CodeUnproven     = "unproven"
	CodeProving      = "proving"

	// Why a link stays off a home path that works.
	CodeHoldDown    = "hold-down"
	CodeFailbackOff = "failback-off"
	CodeHeld        = "held"
	CodePaused      = "paused"

	// Why a link is on a held port.
	CodeHoldYielded = "hold-yielded"

	CodeSmallBackup  = "small-backup"
	CodeNoRDMABackup = "no-rdma-backup"
	CodeNoBackup     = "no-backup"
	CodeNoPath       = "no-path"
)

// The values of Blame.
const (
	BlameOwnPort  = "own-port"
	BlamePeerPort = "peer-port"
	BlameFabric   = "fabric"
	BlamePeer     = "peer"
)

// A Port is one of this node's ports.
type Port struct {
	Device  string     `json:"device"`
	Address netip.Addr `json:"address"`
	Rail    string     `json:"rail"`
	State   string     `json:"state"`
	Held    bool       `json:"held"`
	Paths   Paths      `json:"paths"`
	Probes  Probes     `json:"probes"`
	// Blame is BlameFabric for a port that has lost its carrier together with other nodes' ports.
	Blame string `json:"blame,omitempty"`
	// CommonFault is set if the port is down, and most peers have a port that is down in the same way.
	CommonFault bool `json:"common_fault,omitempty"`
	// Repairs counts the local repairs of the links whose home is this port.
	Repairs   uint64    `json:"repairs"`
	Uncovered Uncovered `json:"uncovered"`
	RDMA      *RDMA     `json:"rdma,omitempty"`
	Why
}

// A Peer is another node's daemon.
type Peer struct {
	Name    string `json:"name"`
	State   string `json:"state"`
	Version string `json:"version"`
	// ConfigDiffers is set if the peer's file has other nodes, ports or ranks than this node's.
	ConfigDiffers bool `json:"config_differs"`
	Why
}

// A Link is a pair of home addresses. Since is when the link last moved, or changed state.
type Link struct {
	Peer   string     `json:"peer"`
	Local  netip.Addr `json:"local"`
	Remote netip.Addr `json:"remote"`
	State  string     `json:"state"`
	// Via and ViaRemote are the path in use: a local device and the peer's address.
	Via       string     `json:"via"`
	ViaRemote netip.Addr `json:"via_remote"`
	// Standby is the local device of the proven path that the link would take next.
	Standby    string `json:"standby"`
	OnBackup   bool   `json:"on_backup"`
	Protected  bool   `json:"protected"`
	Generation uint64 `json:"generation"`
	// Blame says where the home path's fault lies, if there is a fault.
	Blame string `json:"blame"`
	Why
}
