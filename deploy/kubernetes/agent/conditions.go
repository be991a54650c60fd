package main

import (
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
)

// The types of the node's conditions. As with node-problem-detector's, True means trouble.
const (
	portFault   = "NicdPortFault"
	unprotected = "NicdUnprotected"
)

// The values of a condition's status.
const (
	isTrue    = "True"
	isFalse   = "False"
	isUnknown = "Unknown"
)

// A condition is a Kubernetes NodeCondition.
type condition struct {
	Type       string    `json:"type"`
	Status     string    `json:"status"`
	Reason     string    `json:"reason"`
	Message    string    `json:"message"`
	Heartbeat  time.Time `json:"lastHeartbeatTime"`
	Transition time.Time `json:"lastTransitionTime"`
}

// conditionsOf judges a node by its daemon's status, or by the error in place of that status.
func conditionsOf(status api.Status, err error) [2]condition {
	if err != nil {
		return [2]condition{
			{Type: portFault, Status: isUnknown, Reason: "NicdDown", Message: err.Error()},
			{Type: unprotected, Status: isTrue, Reason: "NicdDown", Message: err.Error()},
		}
	}
	ports := condition{Type: portFault, Status: isFalse, Reason: "NicdPortsWork", Message: "no port is at fault"}
	if health := status.PortHealth(); !health.Healthy {
		ports = condition{Type: portFault, Status: isTrue, Reason: "NicdPortFault", Message: health.Message}
	}
	links := condition{Type: unprotected, Status: isFalse, Reason: "NicdProtected", Message: "every link has a backup"}
	if !status.Protected || len(status.Links) == 0 {
		links = condition{Type: unprotected, Status: isTrue, Reason: "NicdUnprotected", Message: whyUnprotected(status)}
	}
	return [2]condition{ports, links}
}

func whyUnprotected(status api.Status) string {
	if at := slices.IndexFunc(status.Links, func(l api.Link) bool { return !l.Protected }); at >= 0 {
		return "to " + status.Links[at].Peer + ": " + status.Links[at].Reason
	}
	if len(status.Links) == 0 {
		return "the node has no link to any peer"
	}
	return status.Summary()
}

// A settler follows a condition, but changes its status only once another has lasted. A switch's ports do not fail
// together, and nicd blames a port on its node until the peers report theirs.
type settler struct {
	// settled has no status until the first has lasted.
	settled condition
	// latest is the status that has been seen since the given time.
	latest string
	since  time.Time
}

func (s *settler) observe(now time.Time, c condition, settle time.Duration) {
	if c.Status != s.latest {
		s.latest = c.Status
		s.since = now
	}
	if c.Status == s.settled.Status || now.Sub(s.since) >= settle {
		s.settled = c
	}
}

// isDue reports whether to send conditions, given the last that were sent and their age.
func isDue(current, sent []condition, age time.Duration) bool {
	const messageInterval, heartbeatInterval = 30 * time.Second, 5 * time.Minute
	sameStatus := func(a, b condition) bool { return a.Type == b.Type && a.Status == b.Status }
	switch {
	case !slices.EqualFunc(current, sent, sameStatus):
		return true
	case !slices.Equal(current, sent):
		return age >= messageInterval
	default:
		return len(current) > 0 && age >= heartbeatInterval
	}
}

// stamp returns conditions with their times, given those that the Node has, and the changes that merit an event.
func stamp(now time.Time, current, stored []condition) (stamped, changes []condition) {
	for _, c := range current {
		c.Heartbeat = now
		c.Transition = now
		at := slices.IndexFunc(stored, func(old condition) bool { return old.Type == c.Type })
		if at >= 0 && stored[at].Status == c.Status {
			c.Transition = stored[at].Transition
		} else if at >= 0 || c.Status != isFalse {
			changes = append(changes, c)
		}
		stamped = append(stamped, c)
	}
	return stamped, changes
}
