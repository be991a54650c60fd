package switchover

import (
	"slices"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
)

// programsObjection is the programs' vote on an operator's switch. A program says yes by reporting that its queue pairs
// have left the ports that the switch holds. The objection is final if it names a queue pair that can never move.
func (txn *localTxn) programsObjection() (objection *api.Refusal, isFinal bool) {
	if !txn.proposal.ByOperator() {
		return nil, false
	}
	for _, p := range txn.manager.programs {
		for _, pair := range p.pairs {
			if !txn.awaitsQueuePair(pair) {
				continue
			}
			if pair.Why.Code != "" && pair.Why.Code != api.CodeRDMANoStandby {
				return api.Refusef(api.CodeVetoed, "queue pair %d of process %d cannot move: %s",
					pair.Number, p.pid, pair.Why.Reason), true
			}
			if objection == nil {
				objection = api.Refusef(api.CodeTimeout, "queue pair %d of process %d did not move in time",
					pair.Number, p.pid)
			}
		}
	}
	return objection, false
}

func (txn *localTxn) awaitsQueuePair(pair QueuePair) bool {
	if pair.Why.Code == api.CodeRDMAFailed || pair.Why.Code == api.CodeRDMALoopback {
		return false
	}
	if pair.Path == (Ends{}) {
		return slices.ContainsFunc(txn.moves, func(move failover.PlannedMove) bool {
			return txn.manager.endsOf(txn.manager.view.Home(move.Link)) == pair.Home
		})
	}
	return slices.ContainsFunc(txn.proposal.Changes, func(change hold.Change) bool {
		return change.Hold && (change.Port == pair.Path.Local || change.Port == pair.Path.Remote)
	})
}

func (txn *localTxn) programsDecided() bool {
	objection, isFinal := txn.programsObjection()
	return objection == nil || isFinal
}
