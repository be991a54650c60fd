package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/support/text"
)

// eventTypes has each kind's name, and its code where that is fixed.
var eventTypes = map[failover.EventKind]struct {
	name api.EventType
	code string
}{
	failover.EventFailure:       {name: api.EventFailure},
	failover.EventFailback:      {name: api.EventFailback},
	failover.EventFollowed:      {name: api.EventFollowed},
	failover.EventMoved:         {name: api.EventMoved},
	failover.EventHoldYielded:   {name: api.EventHoldYielded, code: api.CodeHoldYielded},
	failover.EventPortUp:        {name: api.EventPortUp},
	failover.EventNoPath:        {name: api.EventNoPath, code: api.CodeNoPath},
	failover.EventRecovered:     {name: api.EventRecovered},
	failover.EventProtected:     {name: api.EventProtected},
	failover.EventUnprotected:   {name: api.EventUnprotected},
	failover.EventPeerHello:     {name: api.EventPeerHello},
	failover.EventPeerObserving: {name: api.EventPeerObserving},
	failover.EventPeerLeft:      {name: api.EventPeerLeft},
	failover.EventPeerGone:      {name: api.EventPeerGone},
	failover.EventKeyMismatch:   {name: api.EventKeyMismatch, code: api.CodeKeyMismatch},
}

// Events words an engine's events. A node that is only observing says that it would have moved its links.
func Events(events []failover.Event, observing bool) (worded []api.Event) {
	for _, e := range events {
		worded = append(worded, event(e, observing))
	}
	return worded
}

func event(e failover.Event, observing bool) api.Event {
	worded := api.Event{
		Time: e.Time, Type: eventTypes[e.Kind].name, Code: eventTypes[e.Kind].code,
		Port: e.Port, Peers: distinct(e.Peers),
		SeenBy: seenBy[e.SeenBy].name, Blame: blames[e.Blame].name, TookMS: e.Took.Seconds() * 1000,
	}
	for _, m := range e.Moves {
		worded.Moves = append(worded.Moves, move(m))
	}
	moved := "moved"
	if observing {
		moved = "would have moved"
	}
	switch e.Kind {
	case failover.EventFailure:
		worded.Code = code(e.Faults[0])
		worded.Message = failure(e, moved) + nowUnprotected(e)
	case failover.EventUnprotected:
		why := whyUnprotected(e.Why)
		worded.Code = why.Code
		worded.Message = fmt.Sprintf("%s unprotected: %s", text.Count(e.Unprotected, "link"), why.Reason)
	default:
		worded.Message = message(e, text.List(worded.Peers), moved)
	}
	return worded
}

func message(e failover.Event, peers, moved string) string {
	links := text.Count(len(e.Peers), "link")
	causes := text.List(Faults(e.Faults))
	switch e.Kind {
	case failover.EventFailback:
		return fmt.Sprintf("%s %s back to %s%s", moved, links, e.Port, toward(e.Moves))
	case failover.EventFollowed:
		return fmt.Sprintf("%s %s to agree with %s", moved, destinations(e.Moves), peers)
	case failover.EventMoved:
		return fmt.Sprintf("%s %s, as ordered", moved, destinations(e.Moves))
	case failover.EventHoldYielded:
		return fmt.Sprintf("%s, but carries %s to %s for want of another path", causes, links, peers)
	case failover.EventPortUp:
		return e.Port + " is up"
	case failover.EventNoPath:
		return fmt.Sprintf("no path left for %s to %s: %s", links, peers, causes) + nowUnprotected(e)
	case failover.EventRecovered:
		return fmt.Sprintf("found a path again for %s to %s", links, peers)
	case failover.EventProtected:
		return "no link is unprotected"
	case failover.EventPeerHello:
		return "hello from " + peers
	case failover.EventPeerObserving:
		return "nicd is only observing on " + peers + ": leaving that traffic to the kernel"
	case failover.EventPeerLeft:
		return "goodbye from " + peers + ": leaving that traffic to the kernel"
	case failover.EventPeerGone:
		return "nicd is gone from " + peers + ": leaving that traffic to the kernel"
	default:
		return "messages from " + peers + " fail authentication: compare key_file and the nodes' names"
	}
}

func failure(e failover.Event, moved string) string {
	cause := text.List(Faults(e.Faults))
	if code(e.Faults[0]) == api.CodeSilent {
		cause = fmt.Sprintf("%s is silent toward %s", e.Port, text.List(silentEnds(e)))
	}
	outcome := "moved no link"
	if len(e.Moves) > 0 {
		outcome = fmt.Sprintf("%s %s in %s", moved, destinations(e.Moves), text.Milliseconds(e.Took))
	}
	return fmt.Sprintf("%s (%s): %s", cause, seenBy[e.SeenBy].words, outcome)
}

func nowUnprotected(e failover.Event) string {
	if e.Unprotected == 0 {
		return ""
	}
	return fmt.Sprintf("; %s now unprotected", text.Count(e.Unprotected, "link"))
}

// silentEnds names the peers toward which a port is silent. If only the far ends of a peer's links moved, the far ports
// that they left stand for the peer.
func silentEnds(e failover.Event) (ends []string) {
	byPeer := map[string][]failover.MoveSnapshot{}
	for _, m := range e.Moves {
		byPeer[m.From.Peer] = append(byPeer[m.From.Peer], m)
	}
	for name, moves := range byPeer {
		if slices.ContainsFunc(moves, changesLocalPort) {
			ends = append(ends, name)
			continue
		}
		for _, m := range moves {
			ends = append(ends, farPort(m.From))
		}
	}
	return distinct(ends)
}

func changesLocalPort(m failover.MoveSnapshot) bool { return m.From.Local != m.To.Local }

// destinations counts moves by their new local port. Moves that keep their local port are counted apart.
func destinations(moves []failover.MoveSnapshot) string {
	changed, kept := map[string][]failover.MoveSnapshot{}, map[string][]failover.MoveSnapshot{}
	for _, m := range moves {
		byDevice := kept
		if changesLocalPort(m) {
			byDevice = changed
		}
		byDevice[m.To.Local] = append(byDevice[m.To.Local], m)
	}
	var parts []string
	for _, byDevice := range []map[string][]failover.MoveSnapshot{changed, kept} {
		for _, device := range slices.Sorted(maps.Keys(byDevice)) {
			group := byDevice[device]
			parts = append(parts, text.Count(len(group), "link")+" to "+device+toward(group))
		}
	}
	return strings.Join(parts, ", ")
}

// toward names the new far ports of moves that all keep their local port, since the local port does not show such a
// move. Other moves give "".
func toward(moves []failover.MoveSnapshot) string {
	if slices.ContainsFunc(moves, changesLocalPort) {
		return ""
	}
	var ports []string
	for _, m := range moves {
		ports = append(ports, farPort(m.To))
	}
	return " toward " + text.List(distinct(ports))
}

func move(m failover.MoveSnapshot) api.Move {
	return api.Move{
		Peer: m.Home.Name.Peer, Local: m.Home.Local, Remote: m.Home.Remote, From: m.From.Local, To: m.To.Local,
	}
}
