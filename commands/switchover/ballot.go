package switchover

import (
	"cmp"
	"slices"

	"github.com/nicd/nicd/internal/api"
)

// awaits reports whether the ballot is open and lacks a session's vote.
func (txn *localTxn) awaits(s *Session) bool { return txn.ballotOpen && slices.Contains(txn.voters, s) }

// openBallot asks the ranks to vote. It must follow the move, so that no rank votes on the old link table.
func (txn *localTxn) openBallot() {
	txn.ballotOpen = true
	for _, s := range txn.voters {
		s.showPending()
	}
}

func (txn *localTxn) count(s *Session, yes bool) {
	txn.voters = slices.DeleteFunc(txn.voters, func(other *Session) bool { return other == s })
	if !yes {
		txn.veto = api.Refusef(api.CodeVetoed, "%s voted no", s)
	}
}

func (txn *localTxn) ballotDecided() bool { return len(txn.voters) == 0 || txn.objection() != nil }

func (txn *localTxn) objection() *api.Refusal {
	for _, s := range txn.voters {
		if s.closed {
			return api.Refusef(api.CodeVetoed, "%s left before it voted", s)
		}
	}
	return cmp.Or(txn.veto, txn.withdrawal())
}

// closeBallot returns the ranks' objection, or nil. Silence counts as a no. An operator can override the objection, so
// that a runtime cannot block maintenance.
func (txn *localTxn) closeBallot() *api.Refusal {
	refusal, silent := txn.objection(), txn.voters
	if refusal == nil && len(silent) > 0 {
		refusal = api.Refusef(api.CodeTimeout, "%s did not vote in time", silent[0])
	}
	txn.voters = nil
	for _, c := range txn.calls {
		c.bound = refusal == nil
	}
	for _, s := range silent {
		s.showPending()
	}
	return txn.overridable(refusal)
}
