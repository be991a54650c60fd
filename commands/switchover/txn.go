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
	"github.com/nicd/nicd/internal/failover/report"
)

// A localTxn is this node's work for a switch that nicd leads. It implements commit.Resource by giving its device the
// same four commands that a runtime would.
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

// newLocalTxn returns a transaction whose device has no timeout: after a yes, only the decision may end the switch.
func newLocalTxn(m *Manager, proposal *commit.Proposal) *localTxn {
	txn := &localTxn{switchRun: newSwitchRun(m, 0), proposal: proposal}
	txn.changed = txn.tellRanks
	return txn
}

func (txn *localTxn) give(command commands.Command, reply func(commands.Reply)) {
	txn.command(commands.Order{Command: command}, func() { txn.changeSet = txn.proposal.ChangeSet }, reply)
}

func (txn *localTxn) Call(deadline time.Time, answer func(commit.Answer)) {
	m := txn.manager
	if txn.proposal.Call != nil {
		txn.gather(deadline, func(refusal *api.Refusal) { answer(commit.Answer{Refusal: refusal}) })
		return
	}
	for _, change := range txn.proposal.Changes {
		switch place, known := m.view.Place(change.Port); {
		case !known:
			answer(commit.Refuse(api.CodeMismatch, "its configuration lacks %s", change.Label))
			return
		case m.settings.Observe && place.Node == m.view.Self.Name:
			answer(commit.Refuse(api.CodeObserving,
				"nicd is only observing, so it cannot move the links of %s", change.Label))
			return
		}
	}
	txn.orderPause()
	after := m.kept(txn.proposal.ChangeSet)
	// While another switch is provisional, only the check can say what this one would change.
	changes := !after.Equal(m.records.Set) || len(m.holds.provisional) > 0
	answer(commit.Answer{Changes: changes, Refusal: m.holds.checkRoom(after)})
}

// orderPause makes a pause or a resume later than the orders that this node has or has voted for, whatever the
// leaders' clocks say.
func (txn *localTxn) orderPause() {
	if txn.proposal.IsPause() {
		txn.proposal.Ordered = txn.manager.holds.inForce().Next(txn.proposal.Since)
	}
}

func (txn *localTxn) Check(deadline time.Time, answer func(commit.Answer)) {
	txn.orderPause()
	m, changeSet := txn.manager, txn.proposal.ChangeSet
	txn.checked = m.queue.Now()
	plan := m.planSwitch(changeSet, txn.checked)
	usersListed := func() bool { return true }
	if m.rdma.atStake(changeSet) != nil {
		usersListed = m.rdma.wantUsers(txn.checked)
	}
	m.queue.When(func() bool { return txn.over || plan.Finished() && usersListed() }, deadline, func() {
		moves, refusal := plan.End()
		txn.pathsBefore = plan.Reserved()
		unmoved := txn.overridable(m.rdma.unmovedUsers(m.rdma.atStake(changeSet), txn.checked))
		leftBehind := txn.overridable(cmp.Or(m.stranded(changeSet), m.leftBehind(changeSet)))
		result := txn.applyForce(txn.withdrawal(), report.Refusal(refusal), unmoved, leftBehind)
		result.Holds = m.holds.stillHeld(changeSet)
		// A repeated pause must run while a resume is in doubt, or the resume could still win.
		result.Changes = !m.kept(changeSet).Equal(m.records.Set) || m.holds.hasOpposite(changeSet)
		for _, move := range moves {
			if move.From != move.To {
				result.Moves = append(result.Moves, api.SwitchMove{
					Link: m.ends(m.view.Home(move.Link)), From: m.ends(move.From), To: m.ends(move.To),
					MTU: api.MTUDrop(move.MTU),
				})
			}
		}
		answer(result)
	})
}

func (m *Manager) ends(path cluster.PathID) [2]string {
	local, _ := m.view.Place(m.view.Local(path).Address)
	remote, _ := m.view.Place(m.view.Remote(path).Address)
	return [2]string{local.String(), remote.String()}
}

// overridable adds a hint about --force to an objection, if the switch is an operator's and is not forced already.
func (txn *localTxn) overridable(objection *api.Refusal) *api.Refusal {
	if objection == nil || txn.proposal.Call != nil || txn.proposal.Force {
		return objection
	}
	told := *objection
	told.Message += "; --force goes on regardless"
	return &told
}

// applyForce answers with the first objection. A forced switch gets a yes that lists the objections as overridden.
func (txn *localTxn) applyForce(objections ...*api.Refusal) (answer commit.Answer) {
	for _, objection := range objections {
		if objection == nil {
			continue
		}
		if !txn.proposal.Force {
			return commit.Answer{Refusal: objection}
		}
		answer.Overridden = append(answer.Overridden, objection.Message)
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
		isReady := func() bool {
			return txn.over || txn.plan.Settle(queue.Now()) && txn.ballotDecided() && txn.programsDecided()
		}
		queue.When(isReady, deadline, func() {
			refusal := cmp.Or(txn.refusal, report.Refusal(txn.plan.Err()))
			veto := txn.closeBallot()
			unmoved, _ := txn.programsObjection()
			answer(txn.applyForce(refusal, veto, txn.overridable(unmoved)), txn.device.Reserved())
		})
	})
}

func (txn *localTxn) Resume(reserved []commands.ReservedLink) {
	txn.changeSet = txn.proposal.ChangeSet
	txn.resume(reserved)
}

func (txn *localTxn) Settle(decision commit.Decision, why *api.Refusal, done func()) {
	txn.over = true
	command := commands.AllSwitched
	if decision == commit.Abort {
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
	m := txn.manager
	m.ballots++
	txn.ballot = uint64(m.settings.Salt>>1)<<32 | m.ballots // so that no vote outlives its daemon
	for _, s := range m.sessions {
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

// concerns reports whether a rank is told of the switch. A group's switch concerns that group alone, so that no job
// can veto another job's switch.
func (txn *localTxn) concerns(s *Session) bool {
	if !txn.proposal.ByOperator() {
		return s.Group == txn.proposal.Owner
	}
	movesItsLink := slices.ContainsFunc(txn.moves, func(move failover.PlannedMove) bool { return s.owns(move.Link) })
	return movesItsLink || txn.manager.rdma.hasQueuePairsAtStake(s, txn.proposal.ChangeSet)
}
