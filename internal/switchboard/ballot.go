package switchboard

import (
	"cmp"
	"slices"

	"github.com/nicd/nicd/internal/api"
)

func (sh *stake) awaits(s *Session) bool { return sh.ballotOpen && slices.Contains(sh.voters, s) }

// openBallot comes once the links have moved, so that no rank votes on the table as it was.
func (sh *stake) openBallot() {
	sh.ballotOpen = true
	for _, s := range sh.voters {
		s.showPending()
	}
}

func (sh *stake) count(s *Session, yes bool) {
	sh.voters = slices.DeleteFunc(sh.voters, func(other *Session) bool { return other == s })
	if !yes {
		sh.veto = api.Refusef(api.CodeVetoed, "%s voted no", s)
	}
}

func (sh *stake) ballotDecided() bool { return len(sh.voters) == 0 || sh.objection() != nil }

func (sh *stake) objection() *api.Refusal {
	for _, s := range sh.voters {
		if s.closed {
			return api.Refusef(api.CodeVetoed, "%s left before it voted", s)
		}
	}
	return cmp.Or(sh.veto, sh.desertion())
}

// closeBallot counts silence as a no. An operator can override it, so it cannot block maintenance.
func (sh *stake) closeBallot() *api.Refusal {
	refusal, silent := sh.objection(), sh.voters
	if refusal == nil && len(silent) > 0 {
		refusal = api.Refusef(api.CodeTimeout, "%s did not vote in time", silent[0])
	}
	sh.voters = nil
	for _, c := range sh.calls {
		c.bound = refusal == nil
	}
	for _, s := range silent {
		s.showPending()
	}
	return sh.overridable(refusal)
}
