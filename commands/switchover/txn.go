package switchover

import (
	"cmp"
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/commands/commit"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
)

// A localTxn is this node's part in a switch that nicd leads. It stands where a runtime would, and gives the same four commands.
type localTxn struct {
	*switchRun
	proposal *commit.Proposal
	over     bool
	calls    []*call

	ballot     uint64
	ballotOpen bool
	voters     []*Session // that have yet to vote
	veto       *api.Refusal
}

// newLocalTxn's exchange has no timeout: after a yes, only the verdict may end it.
func newLocalTxn(b *Manager, proposal *commit.Proposal) *localTxn {
	txn := &localTxn{switchRun: newSwitchRun(b, 0), proposal: proposal}
	txn.changed = txn.tellRanks
	return txn
}

func (txn *localTxn) give(command commands.Command, reply func(commands.Reply)) {
	txn.command(commands.Order{Command: command}, func() { txn.intent = txn.proposal.ChangeSet }, reply)
}

func (txn *localTxn) Call(deadline time.Time, answer func(commit.Answer)) {
	b := txn.manager
	if txn.proposal.Call != nil {
		txn.gather(deadline, func(refusal *api.Refusal) { answer(commit.Answer{Refusal: refusal}) })
		return
	}
	for _, change := range txn.proposal.Changes {
		switch place, known := b.view.Place(change.Port); {
		case !known:
			answer(commit.Refuse(api.CodeMismatch, "its configuration lacks %s", change.Label))
			return
		case b.settings.Observe && place.Node == b.view.Self.Name:
			answer(commit.Refuse(api.CodeObserving, "nicd is only observing, so it cannot move the links of %s", change.Label))
			return
		}
	}
	after := b.kept(txn.proposal.ChangeSet)
	// While another switch is provisional, only the check can say what this one would change.
	answer(commit.Answer{Changes: !after.Equal(b.records.Set) || len(b.provisional) > 0, Refusal: b.checkRoom(after)})
}

func (txn *localTxn) Check(deadline time.Time, answer func(commit.Answer)) {
	b, intent := txn.manager, txn.proposal.ChangeSet
	txn.checked = b.queue.Now()
	plan := b.planSwitch(intent, txn.checked)
	counted := func() bool { return true }
	if b.rdmaAtStake(intent) != nil {
		counted = b.wantRDMAUsers(txn.checked)
	}
	b.queue.When(func() bool { return txn.over || plan.Finished() && counted() }, deadline, func() {
		moves, refusal := plan.End()
		txn.pathsBefore = plan.Reserved()
		stranded := b.unmovedRDMAUsers(b.rdmaAtStake(intent), txn.checked)
		verdict := txn.applyForce(txn.withdrawal(), refusal, txn.overridable(stranded), txn.overridable(b.leftBehind(intent)))
		verdict.Holds, verdict.Changes = b.stillHeld(intent), !b.kept(intent).Equal(b.records.Set)
		for _, leg := range moves {
			if leg.From != leg.To {
				verdict.Moves = append(verdict.Moves, api.SwitchMove{
					Link: b.ends(b.view.Home(leg.Link)), From: b.ends(leg.From), To: b.ends(leg.To),
					MTU: leg.MTU, PrefixMTU: leg.PrefixMTU,
				})
			}
		}
		answer(verdict)
	})
}

func (b *Manager) ends(path cluster.PathID) [2]string {
	local, _ := b.view.Place(b.view.Local(path).Address)
	remote, _ := b.view.Place(b.view.Remote(path).Address)
	return [2]string{local.String(), remote.String()}
}

// overridable tells an operator who has not used it of the way past an objection.
func (txn *localTxn) overridable(objection *api.Refusal) *api.Refusal {
	if objection == nil || txn.proposal.Call != nil || txn.proposal.Force {
		return objection
	}
	told := *objection
	told.Message += "; --force goes on regardless"
	return &told
}

// applyForce turns objections into an answer.
func (txn *localTxn) applyForce(objections ...*api.Refusal) (answer commit.Answer) {
	for _, objection := range objections {
		if objection != nil && !txn.proposal.Force {
			return commit.Answer{Refusal: objection}
		} else if objection != nil {
			answer.Overridden = append(answer.Overridden, objection.Message)
		}
	}
	return answer
}

func (txn *localTxn) Prepare(deadline time.Time, answer func(commit.Answer, []commands.ReservedLink)) {
	txn.deadline = deadline
	txn.give(commands.Switch, func(planned commands.Reply) {
		if txn.over {
			return
		}
		if planned.Status != commands.PlanSwitch {
			answer(commit.Answer{Refusal: txn.refusal}, nil)
			return
		}
		txn.give(commands.Wait, func(commands.Reply) {})
		txn.openBallot()
		queue := &txn.manager.queue
		isReady := func() bool { return txn.over || txn.plan.Settled(queue.Now()) && txn.ballotDecided() }
		queue.When(isReady, deadline, func() {
			answer(txn.applyForce(cmp.Or(txn.refusal, txn.plan.Err()), txn.closeBallot()), txn.device.Reserved())
		})
	})
}

func (txn *localTxn) Resume(reserved []commands.ReservedLink) {
	txn.intent = txn.proposal.ChangeSet
	txn.resume(reserved)
}

func (txn *localTxn) Settle(verdict commit.Decision, why *api.Refusal, done func()) {
	txn.over = true
	command := commands.AllSwitched
	if verdict == commit.Abort {
		command = commands.Fail
		if why == nil {
			why = api.Refusef(api.CodeRestarted, "the switch was given up")
		}
	} else {
		why = nil
	}
	txn.give(command, func(commands.Reply) {
		for _, c := range txn.calls {
			c.answer(why)
		}
		done()
	})
}

// tellRanks shows the switch to the ranks that it concerns while it is provisional, and lists the voters.
func (txn *localTxn) tellRanks() {
	b := txn.manager
	b.ballots++
	txn.ballot = uint64(b.settings.Salt>>1)<<32 | b.ballots // so that no vote outlives its daemon
	for _, s := range b.sessions {
		if at := slices.Index(s.txns, txn); at >= 0 {
			s.txns = slices.Delete(s.txns, at, at+1)
		} else if txn.isProvisional() && txn.concerns(s) {
			s.txns = append(s.txns, txn)
			if s.Votes && (s.call == nil || !slices.Contains(txn.calls, s.call)) { // a call is its rank's vote
				txn.voters = append(txn.voters, s)
			}
		} else {
			continue
		}
		s.showPending()
	}
}

// concerns gives a group's switch to that group alone, so that no job has a say in another's.
func (txn *localTxn) concerns(s *Session) bool {
	if !txn.proposal.ByOperator() {
		return s.Group == txn.proposal.Owner
	}
	return slices.ContainsFunc(txn.moves, func(leg failover.PlannedMove) bool { return s.owns(leg.Link) }) || txn.manager.hasQueuePairsAtStake(s, txn.proposal.ChangeSet)
}
