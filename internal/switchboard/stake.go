package switchboard

import (
	"cmp"
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/agreement"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
)

// A stake is this node's part in a switch that nicd leads. It stands where a runtime would, and gives the same four commands.
type stake struct {
	*exchange
	proposal *agreement.Proposal
	over     bool
	calls    []*call

	ballot     uint64
	ballotOpen bool
	voters     []*Session // that have yet to vote
	veto       *api.Refusal
}

// newStake's exchange has no timeout: after a yes, only the verdict may end it.
func newStake(b *Board, proposal *agreement.Proposal) *stake {
	sh := &stake{exchange: newExchange(b, 0), proposal: proposal}
	sh.changed = sh.tellRanks
	return sh
}

func (sh *stake) give(command commands.Command, reply func(commands.Reply)) {
	sh.command(commands.Order{Command: command}, func() { sh.intent = sh.proposal.Intent }, reply)
}

func (sh *stake) Call(deadline time.Time, answer func(agreement.Answer)) {
	b := sh.board
	if sh.proposal.Call != nil {
		sh.gather(deadline, func(refusal *api.Refusal) { answer(agreement.Answer{Refusal: refusal}) })
		return
	}
	for _, change := range sh.proposal.Changes {
		switch place, known := b.view.Place(change.Port); {
		case !known:
			answer(agreement.Refuse(api.CodeMismatch, "its configuration lacks %s", change.Label))
			return
		case b.settings.Observe && place.Node == b.view.Self.Name:
			answer(agreement.Refuse(api.CodeObserving, "nicd is only observing, so it cannot move the links of %s", change.Label))
			return
		}
	}
	after := b.kept(sh.proposal.Intent)
	// While another switch is provisional, only the check can say what this one would change.
	answer(agreement.Answer{Changes: !after.Equal(b.records.Book) || len(b.provisional) > 0, Refusal: b.checkRoom(after)})
}

func (sh *stake) Check(deadline time.Time, answer func(agreement.Answer)) {
	b, intent := sh.board, sh.proposal.Intent
	sh.checked = b.queue.Now()
	rehearsal := b.rehearse(intent, sh.checked)
	counted := func() bool { return true }
	if b.rdmaAtStake(intent) != nil {
		counted = b.wantCensus(sh.checked)
	}
	b.queue.When(func() bool { return sh.over || rehearsal.Finished() && counted() }, deadline, func() {
		legs, refusal := rehearsal.End()
		sh.foreseen = rehearsal.Reserved()
		stranded := b.strandedUsers(b.rdmaAtStake(intent), sh.checked)
		verdict := sh.weigh(sh.desertion(), refusal, sh.overridable(stranded), sh.overridable(b.leftBehind(intent)))
		verdict.Holds, verdict.Changes = b.stillHeld(intent), !b.kept(intent).Equal(b.records.Book)
		for _, leg := range legs {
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

func (b *Board) ends(path cluster.PathID) [2]string {
	local, _ := b.view.Place(b.view.Local(path).Address)
	remote, _ := b.view.Place(b.view.Remote(path).Address)
	return [2]string{local.String(), remote.String()}
}

// overridable tells an operator who has not used it of the way past an objection.
func (sh *stake) overridable(objection *api.Refusal) *api.Refusal {
	if objection == nil || sh.proposal.Call != nil || sh.proposal.Force {
		return objection
	}
	told := *objection
	told.Message += "; --force goes on regardless"
	return &told
}

// weigh turns objections into an answer.
func (sh *stake) weigh(objections ...*api.Refusal) (answer agreement.Answer) {
	for _, objection := range objections {
		if objection != nil && !sh.proposal.Force {
			return agreement.Answer{Refusal: objection}
		} else if objection != nil {
			answer.Overridden = append(answer.Overridden, objection.Message)
		}
	}
	return answer
}

func (sh *stake) Prepare(deadline time.Time, answer func(agreement.Answer, []commands.ReservedLink)) {
	sh.deadline = deadline
	sh.give(commands.Switch, func(planned commands.Reply) {
		if sh.over {
			return
		}
		if planned.Status != commands.PlanSwitch {
			answer(agreement.Answer{Refusal: sh.refusal}, nil)
			return
		}
		sh.give(commands.Wait, func(commands.Reply) {})
		sh.openBallot()
		queue := &sh.board.queue
		isReady := func() bool { return sh.over || sh.rehearsal.Settled(queue.Now()) && sh.ballotDecided() }
		queue.When(isReady, deadline, func() {
			answer(sh.weigh(cmp.Or(sh.refusal, sh.rehearsal.Mishap()), sh.closeBallot()), sh.device.Reserved())
		})
	})
}

func (sh *stake) Resume(reserved []commands.ReservedLink) {
	sh.intent = sh.proposal.Intent
	sh.resume(reserved)
}

func (sh *stake) Settle(verdict agreement.Verdict, why *api.Refusal, done func()) {
	sh.over = true
	command := commands.AllSwitched
	if verdict == agreement.Abort {
		command = commands.Fail
		if why == nil {
			why = api.Refusef(api.CodeRestarted, "the switch was given up")
		}
	} else {
		why = nil
	}
	sh.give(command, func(commands.Reply) {
		for _, c := range sh.calls {
			c.answer(why)
		}
		done()
	})
}

// tellRanks shows the switch to the ranks that it concerns while it is provisional, and lists the voters.
func (sh *stake) tellRanks() {
	b := sh.board
	b.ballots++
	sh.ballot = uint64(b.settings.Salt>>1)<<32 | b.ballots // so that no vote outlives its daemon
	for _, s := range b.sessions {
		if at := slices.Index(s.shares, sh); at >= 0 {
			s.shares = slices.Delete(s.shares, at, at+1)
		} else if sh.isProvisional() && sh.concerns(s) {
			s.shares = append(s.shares, sh)
			if s.Votes && (s.call == nil || !slices.Contains(sh.calls, s.call)) { // a call is its rank's vote
				sh.voters = append(sh.voters, s)
			}
		} else {
			continue
		}
		s.showPending()
	}
}

// concerns gives a group's switch to that group alone, so that no job has a say in another's.
func (sh *stake) concerns(s *Session) bool {
	if !sh.proposal.Firm() {
		return s.Group == sh.proposal.Owner
	}
	return slices.ContainsFunc(sh.legs, func(leg failover.Leg) bool { return s.owns(leg.Link) }) || sh.board.hasQueuePairsAtStake(s, sh.proposal.Intent)
}
