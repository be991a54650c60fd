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

// Health counts only the faults that may be this node's, unless it is strict.
func (s Status) Health(strict bool) Health {
	var faults []string
	for _, port := range s.Ports {
		if fault := s.portFault(port); fault != "" {
			faults = append(faults, fault)
		}
	}
	exposed := slices.IndexFunc(s.Links, func(l Link) bool { return !l.Protected })
	excused := func(l Link) bool { return l.Protected || slices.Contains(byOrder, l.Code) || s.othersFault(l) }
	switch {
	case faults != nil:
		return Health{Message: text.List(faults)}
	case len(s.Links) == 0 && slices.ContainsFunc(s.Peers, func(p Peer) bool { return !slices.Contains(byOrder, p.Code) }):
		return Health{Message: "no peer answers"}
	case exposed >= 0 && (strict || !slices.ContainsFunc(s.Links, excused)):
		return Health{Message: s.Summary() + "; " + s.Links[exposed].Reason}
	}
	warnings := s.Warnings()
	message := strings.Join(slices.Insert(warnings, 0, s.Summary()), "; ")
	return Health{Healthy: !strict || warnings == nil, Message: message}
}

// byOrder are the codes of links that someone has chosen to leave unprotected.
var byOrder = []string{CodePaused, CodeObserving, CodeLeft}

// othersFault does not believe in the fabric's where there is only one peer, as it could as well be this node's cable.
func (s Status) othersFault(l Link) bool {
	return l.Blame == BlamePeerPort || l.Blame == BlamePeer || l.Blame == BlameFabric && l.State == StateUp && len(s.Peers) > 1
}

func (p Port) hasLostItsSwitch() bool { return p.Blame == BlameFabric }

// portFault also blames a port that is up, if none of its home paths works and the peers are not known to be the cause.
func (s Status) portFault(port Port) (fault string) {
	if port.hasLostItsSwitch() {
		return ""
	}
	if port.State != StateUp || port.Code == CodeStuckQueue {
		return port.Reason
	}
	for _, link := range s.Links {
		switch {
		case link.Local != port.Address || link.State == StateAbsent || s.othersFault(link):
		case link.Blame == "":
			return ""
		default:
			fault = link.Reason
		}
	}
	return fault
}
