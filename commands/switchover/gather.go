package switchover

import (
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
)

// gather claims a call from each of the group's ranks on this node.
func (txn *localTxn) gather(deadline time.Time, then func(*api.Refusal)) {
	m := txn.manager
	m.queue.When(func() bool { return txn.over || txn.unclaimed() != nil }, deadline, func() {
		if txn.over {
			return
		}
		for c := txn.unclaimed(); c != nil; c = txn.unclaimed() {
			c.claimed = true
			txn.calls = append(txn.calls, c)
		}
		missing := txn.missingRanks()
		switch refusal := txn.disagreement(); {
		case missing != "" && m.queue.Now().Before(deadline):
			txn.gather(deadline, then)
		case missing != "" && refusal == nil:
			then(api.Refusef(api.CodeTimeout, "%s did not make the call in time", missing))
		default:
			then(refusal)
		}
	})
}

func (txn *localTxn) hasCallOf(rank uint32) bool {
	return slices.ContainsFunc(txn.calls, func(c *call) bool { return c.Rank == rank })
}

func (txn *localTxn) unclaimed() *call {
	for _, s := range txn.manager.sessions {
		if s.call != nil && !s.call.claimed && s.Group == txn.proposal.Owner && !txn.hasCallOf(s.Rank) {
			return s.call
		}
	}
	return nil
}

// missingRanks names the ranks on this node that have not called, or gives "".
func (txn *localTxn) missingRanks() string {
	g := txn.manager.groups.byName[txn.proposal.Owner]
	if g == nil || g.restored {
		return "the ranks of " + txn.proposal.Owner + ", which are not attached,"
	}
	var missing []string
	for _, port := range txn.manager.view.Self.Ports {
		for _, rank := range g.RanksAt(port.Address) {
			if !txn.hasCallOf(rank) {
				missing = append(missing, fmt.Sprint("rank ", rank))
			}
		}
	}
	return text.List(missing)
}

func (txn *localTxn) withdrawal() *api.Refusal {
	for _, c := range txn.calls {
		if refusal := c.withdrawal(); refusal != nil {
			return refusal
		}
	}
	return nil
}

func (txn *localTxn) disagreement() *api.Refusal {
	leading := txn.proposal.Call
	for _, c := range txn.calls {
		if c.GroupDigest != leading.GroupDigest {
			return api.Refusef(api.CodeMismatch,
				"ranks %d and %d attached with different addresses for the group", leading.Rank, c.Rank)
		}
		if c.RequestDigest != leading.RequestDigest {
			return api.Refusef(api.CodeMismatch,
				"the ranks passed different requests: rank %d asked for %s, but rank %d for %s",
				leading.Rank, leading.Words, c.Rank, c.Words)
		}
	}
	return nil
}
