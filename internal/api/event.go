package api

import (
	"net/netip"
	"time"
)

// An EventType names a kind of event.
type EventType string

// The types of events.
const (
	// EventSnapshot opens every stream, and EventMissed tells a slow reader of a gap. Neither is logged.
	EventSnapshot EventType = "snapshot"
	EventMissed   EventType = "missed"

	EventFailure       EventType = "failure"
	EventFailback      EventType = "failback"
	EventFollowed      EventType = "followed"
	EventPortUp        EventType = "port-up"
	EventStuckQueue    EventType = "stuck-queue"
	EventNoPath        EventType = "no-path"
	EventRecovered     EventType = "recovered"
	EventProtected     EventType = "protected"
	EventUnprotected   EventType = "unprotected"
	EventPeerHello     EventType = "peer-hello"
	EventPeerGone      EventType = "peer-gone"
	EventPeerLeft      EventType = "peer-left"
	EventPeerObserving EventType = "peer-observing"
	EventKeyMismatch   EventType = "key-mismatch"

	EventMoved       EventType = "moved"
	EventHoldYielded EventType = "hold-yielded"
	EventSwitched    EventType = "switched"
	EventRefused     EventType = "switch-refused"
	EventInDoubt     EventType = "in-doubt"
	EventSplit       EventType = "split"
	EventHoldsEnded  EventType = "holds-ended"
	EventDiskError   EventType = "disk-error"
	EventDiskWorks   EventType = "disk-works"

	EventEtcdUp        EventType = "etcd-up"
	EventEtcdDown      EventType = "etcd-down"
	EventMembers       EventType = "members"
	EventMemberRefused EventType = "member-refused"

	EventRDMAReady  EventType = "rdma-ready"
	EventRDMADown   EventType = "rdma-down"
	EventRDMAErrors EventType = "rdma-errors"

	EventWarned  EventType = "warned"
	EventEvicted EventType = "evicted"
	EventGranted EventType = "granted"

	EventStarted      EventType = "started"
	EventStopped      EventType = "stopped"
	EventReloaded     EventType = "reloaded"
	EventReloadFailed EventType = "reload-failed"
	EventStalled      EventType = "stalled"
	EventRepaired     EventType = "repaired"
	EventKernelError  EventType = "kernel-error"
	EventMetricsError EventType = "metrics-error"
	EventChannelError EventType = "channel-error"
)

// An Event is one entry of the log and one line of GET /v1/events.
type Event struct {
	Time    time.Time `json:"time"`
	Type    EventType `json:"event"`
	Message string    `json:"message"`

	Port  string   `json:"port,omitempty"`
	Peers []string `json:"peers,omitempty"`
	// Code says what failed, and SeenBy how this node detected the failure.
	Code   string `json:"code,omitempty"`
	SeenBy string `json:"seen_by,omitempty"`
	Blame  string `json:"blame,omitempty"`
	Moves  []Move `json:"moves,omitempty"`
	// TookMS is the longest time from the first sign of a failure to a link's move.
	TookMS float64 `json:"took_ms,omitempty"`
	RDMA   *RDMA   `json:"rdma,omitempty"`

	Missed int     `json:"missed,omitempty"`
	Status *Status `json:"status,omitempty"`
}

// The values of Event.SeenBy.
const (
	SeenByNetlink = "netlink"
	SeenByProbes  = "probes"
	SeenByPeer    = "peer"
)

// A Move is one link's change of path, between local devices.
type Move struct {
	Peer   string     `json:"peer"`
	Local  netip.Addr `json:"local"`
	Remote netip.Addr `json:"remote"`
	From   string     `json:"from"`
	To     string     `json:"to"`
}
