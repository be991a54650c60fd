package switchover

import (
	"slices"

	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/linkstate"
)

// sessions are the attached ranks, oldest first.
type sessions []*Session

func (ss *sessions) remove(s *Session) {
	*ss = slices.DeleteFunc(*ss, func(other *Session) bool { return other == s })
}

// hasChannel reports whether any rank is attached by HDC.
func (ss *sessions) hasChannel() bool {
	return slices.ContainsFunc(*ss, func(s *Session) bool { return s.Channel != nil })
}

// hasProcess reports whether an RDMA user is the process of any rank.
func (ss *sessions) hasProcess(user RDMAUser) bool {
	return slices.ContainsFunc(*ss, func(s *Session) bool { return s.isProcess(user) })
}

// showLinks gives each rank the reports on its links, and says whether any rank got one.
func (ss *sessions) showLinks(reports []failover.Report) (told bool) {
	for _, report := range reports {
		for _, s := range *ss {
			told = s.showLink(report) || told
		}
	}
	return told
}

func (ss *sessions) showRDMA(ports []linkstate.RDMA) {
	for _, s := range *ss {
		if s.Channel != nil {
			s.Channel.RDMA(ports)
		}
	}
}
