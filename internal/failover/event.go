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

// A pendingEvent is an event in the making.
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

// blame adds a cause, and keeps only those of the kind that explains most.
func (s *pendingEvent) blame(f fault, seenBy string) {
	switch {
	case len(s.faults) == 0 || f.insight() > s.faults[0].insight():
		s.faults, s.seenBy = []fault{f}, seenBy
	case f.insight() == ownPort: // its latest state is the one that matters
		s.faults = []fault{f}
	case f.insight() == s.faults[0].insight():
		s.faults = append(s.faults, f)
	}
}

// An insight is how much a fault explains.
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

func (s *pendingEvent) event() api.Event {
	event := api.Event{Time: s.began, Type: s.kind, Peers: distinct(s.peers), Moves: s.moves}
	if s.port != nil {
		event.Port = s.port.name()
	}
	links, peers := text.Count(len(s.peers), "link"), text.List(event.Peers)

	switch s.kind {
	case api.EventFailure:
		event.Code, event.SeenBy, event.TookMS = s.faults[0].code, s.seenBy, s.took.Seconds()*1000
		cause := s.causes()
		if event.Code == api.CodeSilent {
			cause = fmt.Sprintf("%s is silent toward %s", event.Port, peers)
		}
		event.Message = fmt.Sprintf("%s (%s): %s", cause, sightings[s.seenBy], s.outcome())
		if len(s.paths) > 0 {
			event.Blame = s.paths[0].locateFault()
		}
	case api.EventFailback:
		event.Message = fmt.Sprintf("moved %s back to %s", links, event.Port)
	case api.EventFollowed:
		event.Message = fmt.Sprintf("moved %s to agree with %s", s.destinations(), peers)
	case api.EventMoved:
		event.Message = fmt.Sprintf("moved %s, as ordered", s.destinations())
	case api.EventHoldYielded:
		event.Code = api.CodeHoldYielded
		event.Message = fmt.Sprintf("%s, but carries %s to %s for want of another path", s.causes(), links, peers)
	case api.EventPortUp:
		event.Message = event.Port + " is up"
	case api.EventNoPath:
		event.Code = api.CodeNoPath
		event.Message = fmt.Sprintf("no path left for %s to %s: %s", links, peers, s.causes())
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
		event.Message = fmt.Sprintf("messages from %s fail authentication: compare key_file and the nodes' names", peers)
	}
	return event
}

var sightings = map[string]string{
	api.SeenByNetlink: "seen by netlink",
	api.SeenByProbes:  "seen by probes",
	api.SeenByPeer:    "told by the peer",
}

func (s *pendingEvent) causes() string {
	var causes []string
	for _, f := range s.faults {
		if f != (fault{}) {
			causes = append(causes, f.String())
		}
	}
	return text.List(distinct(causes))
}

func (s *pendingEvent) outcome() string {
	if len(s.moves) == 0 {
		return "moved no link"
	}
	return fmt.Sprintf("moved %s in %s", s.destinations(), text.Milliseconds(s.took))
}

func (s *pendingEvent) destinations() string {
	counts := map[string]int{}
	for _, m := range s.moves {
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
