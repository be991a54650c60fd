package api

import (
	"slices"
	"strings"

	"github.com/nicd/nicd/internal/support/text"
)

// Health says whether a node is fit for work.
type Health struct {
	Healthy bool   `json:"healthy"`
	Message string `json:"message"`
}

func (h Health) String() string {
	if h.Healthy {
		return "healthy: " + h.Message
	}
	return "UNHEALTHY: " + h.Message
}

// Health judges the node. Only faults that may be the node's own count. If strict is set, every unprotected link and
// every warning counts too.
func (s Status) Health(strict bool) Health {
	faults := s.portFaults(s.Ports)
	unprotected := slices.IndexFunc(s.Links, func(l Link) bool { return !l.Protected })
	excused := func(l Link) bool {
		return l.Protected || slices.Contains(deliberateCodes, l.Code) || s.faultIsElsewhere(l)
	}
	shouldAnswer := func(p Peer) bool { return !slices.Contains(deliberateCodes, p.Code) }
	switch {
	case faults != nil:
		return Health{Message: text.List(faults)}
	case len(s.Links) == 0 && slices.ContainsFunc(s.Peers, shouldAnswer):
		return Health{Message: "no peer answers"}
	case strict && s.Outside.Unprotected() != "":
		return Health{Message: s.Summary() + "; " + s.Outside.Unprotected()}
	case unprotected >= 0 && (strict || !slices.ContainsFunc(s.Links, excused)):
		return Health{Message: s.Summary() + "; " + s.Links[unprotected].Reason}
	}
	warnings := s.Warnings()
	message := strings.Join(slices.Insert(warnings, 0, s.Summary()), "; ")
	return Health{Healthy: !strict || warnings == nil, Message: message}
}

// PortHealth judges the node by its own ports alone. A cause that all nodes may share, such as a wrong key, a wrong
// device name or a rollout that is half done, therefore fails none.
func (s Status) PortHealth() Health {
	own := slices.DeleteFunc(slices.Clone(s.Ports), func(p Port) bool { return p.CommonFault })
	if faults := s.portFaults(own); faults != nil {
		return Health{Message: text.List(faults)}
	}
	return Health{Healthy: true, Message: s.Summary()}
}

func (s Status) portFaults(ports []Port) (faults []string) {
	for _, port := range ports {
		if fault := s.portFault(port); fault != "" {
			faults = append(faults, fault)
		}
	}
	return faults
}

// deliberateCodes are the codes of links that an operator has chosen to leave unprotected.
var deliberateCodes = []string{CodePaused, CodeObserving, CodeLeft}

// faultIsElsewhere reports whether a link's fault lies outside this node. With only one peer, a fault that is blamed on
// the fabric could as well be this node's cable, and so does not qualify.
func (s Status) faultIsElsewhere(l Link) bool {
	isFabric := l.Blame == BlameFabric && l.State == StateUp && len(s.Peers) > 1
	return isFabric || l.Blame == BlamePeerPort || l.Blame == BlamePeer
}

func (p Port) hasLostItsSwitch() bool { return p.Blame == BlameFabric }

// portFault describes a port's own fault, or returns "". A port that is up is at fault too, if none of its home paths
// works and the peers are not known to be the cause.
func (s Status) portFault(port Port) (fault string) {
	if port.hasLostItsSwitch() {
		return ""
	}
	if port.State != StateUp || port.Code == CodeStuckQueue {
		return port.Reason
	}
	if reason := s.Outside.silentPort(port.Device); reason != "" {
		return reason
	}
	for _, link := range s.Links {
		switch {
		case link.Local != port.Address || link.State == StateAbsent || s.faultIsElsewhere(link):
		case link.Blame == "":
			return ""
		default:
			fault = link.Reason
		}
	}
	return fault
}
