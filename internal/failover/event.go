package failover

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
)

// A pendingEvent is an event that is still gathering links.
type pendingEvent struct {
	kind       api.EventType
	port       *port
	began, due time.Time

	peers  []string // once for each link concerned
	faults []fault
	paths  []*path // that failed
	seenBy string
	moves  []api.Move
	took   time.Duration
}

// addCause adds a fault to the event, and keeps only the faults with the highest insight.
func (pe *pendingEvent) addCause(f fault, seenBy string) {
	switch {
	case len(pe.faults) == 0 || f.insight() > pe.faults[0].insight():
		pe.faults = []fault{f}
		pe.seenBy = seenBy
	case f.insight() == ownPort: // only the port's latest state matters
		pe.faults = []fault{f}
	case f.insight() == pe.faults[0].insight():
		pe.faults = append(pe.faults, f)
	}
}

// An insight ranks faults by how exactly they name the cause.
type insight int

const (
	silence insight = iota
	peersPort
	ownPort
)

func (f fault) insight() insight {
	switch f.code {
	case api.CodeSilent, api.CodeLossy:
		return silence
	case api.CodePeerPortDown:
		return peersPort
	default:
		return ownPort
	}
}

func (pe *pendingEvent) event() api.Event {
	event := api.Event{Time: pe.began, Type: pe.kind, Peers: distinct(pe.peers), Moves: pe.moves}
	if pe.port != nil {
		event.Port = pe.port.name()
	}
	links, peers := text.Count(len(pe.peers), "link"), text.List(event.Peers)

	switch pe.kind {
	case api.EventFailure:
		event.Code = pe.faults[0].code
		event.SeenBy = pe.seenBy
		event.TookMS = pe.took.Seconds() * 1000
		cause := pe.causes()
		if event.Code == api.CodeSilent {
			cause = fmt.Sprintf("%s is silent toward %s", event.Port, peers)
		}
		event.Message = fmt.Sprintf("%s (%s): %s", cause, seenByWords[pe.seenBy], pe.outcome())
		if len(pe.paths) > 0 {
			event.Blame = pe.paths[0].locateFault()
		}
	case api.EventFailback:
		event.Message = fmt.Sprintf("moved %s back to %s", links, event.Port)
	case api.EventFollowed:
		event.Message = fmt.Sprintf("moved %s to agree with %s", pe.destinations(), peers)
	case api.EventMoved:
		event.Message = fmt.Sprintf("moved %s, as ordered", pe.destinations())
	case api.EventHoldYielded:
		event.Code = api.CodeHoldYielded
		event.Message = fmt.Sprintf("%s, but carries %s to %s for want of another path", pe.causes(), links, peers)
	case api.EventPortUp:
		event.Message = event.Port + " is up"
	case api.EventNoPath:
		event.Code = api.CodeNoPath
		event.Message = fmt.Sprintf("no path left for %s to %s: %s", links, peers, pe.causes())
	case api.EventRecovered:
		event.Message = fmt.Sprintf("found a path again for %s to %s", links, peers)
	case api.EventPeerHello:
		event.Message = "hello from " + peers
	case api.EventPeerObserving:
		event.Message = "nicd is only observing on " + peers + ": leaving that traffic to the kernel"
	case api.EventPeerLeft:
		event.Message = "goodbye from " + peers + ": leaving that traffic to the kernel"
	case api.EventPeerGone:
		event.Message = fmt.Sprintf("nicd is gone from %s: leaving that traffic to the kernel", peers)
	default:
		event.Code = api.CodeKeyMismatch
		event.Message = "messages from " + peers + " fail authentication: compare key_file and the nodes' names"
	}
	return event
}

var seenByWords = map[string]string{
	api.SeenByNetlink: "seen by netlink",
	api.SeenByProbes:  "seen by probes",
	api.SeenByPeer:    "told by the peer",
}

func (pe *pendingEvent) causes() string {
	var causes []string
	for _, f := range pe.faults {
		if f != (fault{}) {
			causes = append(causes, f.String())
		}
	}
	return text.List(distinct(causes))
}

func (pe *pendingEvent) outcome() string {
	if len(pe.moves) == 0 {
		return "moved no link"
	}
	return fmt.Sprintf("moved %s in %s", pe.destinations(), text.Milliseconds(pe.took))
}

func (pe *pendingEvent) destinations() string {
	counts := map[string]int{}
	for _, m := range pe.moves {
		counts[m.To]++
	}
	var parts []string
	for _, device := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, text.Count(counts[device], "link")+" to "+device)
	}
	return strings.Join(parts, ", ")
}

func distinct(names []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
