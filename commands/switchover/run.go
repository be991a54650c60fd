package switchover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/failover/report"
)

const (
	// restoreWithin bounds a rollback's wait for its links. A slower link still moves back, later.
	restoreWithin = time.Second
	// freshFor is the longest time after a switch's check for which its move may reuse the check's proofs.
	freshFor = 250 * time.Millisecond
)

// A switchRun is one commands.Device, and the work on real links that the Device asks for.
type switchRun struct {
	manager *Manager
	device  commands.Device
	// changeSet and deadline are set before each switch.
	changeSet hold.ChangeSet
	deadline  time.Time
	// checked is when the switch's check began to prove the paths. It is zero if there was no check.
	checked time.Time
	// pathsBefore are the links' paths at the check. A peer may move a link after that, crash, and forget the old path.
	pathsBefore []commands.ReservedLink
	// invalid, if set, is why the switch cannot begin.
	invalid *commands.Failure

	// moves and plan are set once the links move, and refusal once they cannot.
	moves   []failover.PlannedMove
	plan    *failover.SwitchPlan
	refusal *api.Refusal

	// action counts the actions begun, so that an action can tell when a later one has overtaken it.
	action int
	// waiting are the callers who get the next reply. With none, unasked gets it.
	waiting []func(commands.Reply)
	unasked func(commands.Reply)
	// changed is called when the switch becomes provisional, and when it ceases to be.
	changed func()
}

func newSwitchRun(m *Manager, timeout time.Duration) *switchRun {
	return &switchRun{
		manager: m, device: commands.Device{Timeout: timeout},
		unasked: func(commands.Reply) {}, changed: func() {},
	}
}

// command gives an order to the device. It calls begin if the order starts a new switch.
func (r *switchRun) command(order commands.Order, begin func(), reply func(commands.Reply)) {
	due := r.device.Due()
	step := r.device.Handle(r.manager.queue.Now(), order)
	if step.Reply != nil {
		reply(*step.Reply)
		if !r.device.Due().Equal(due) {
			r.armTimeout()
		}
		return
	}
	r.waiting = append(r.waiting, reply)
	if step.Action == commands.Move {
		begin()
	}
	r.carryOut(step)
}

func (r *switchRun) carryOut(step commands.Step) {
	if step.Action != commands.NoAction {
		r.action++
	}
	switch step.Action {
	case commands.Move:
		r.move()
	case commands.Keep:
		r.keep()
	case commands.Restore:
		r.restore()
	case commands.NoAction:
	}
}

func (r *switchRun) done(failure *commands.Failure) {
	step := r.device.Done(r.manager.queue.Now(), failure)
	if step.Reply == nil {
		r.carryOut(step)
		return
	}
	r.armTimeout()
	waiting := r.waiting
	r.waiting = nil
	if waiting == nil {
		r.unasked(*step.Reply)
	}
	for _, reply := range waiting {
		reply(*step.Reply)
	}
}

// armTimeout rolls the switch back if the runtime's next command does not come in time.
func (r *switchRun) armTimeout() {
	if due := r.device.Due(); !due.IsZero() {
		queue := &r.manager.queue
		isRearmed := func() bool { return !r.device.Due().Equal(due) }
		queue.When(isRearmed, due, func() { r.carryOut(r.device.Expire(queue.Now())) })
	}
}

// await calls then when a condition is met, the deadline comes, or a later action overtakes the present one.
func (r *switchRun) await(met func() bool, deadline time.Time, then func(overtaken bool)) {
	action := r.action
	overtaken := func() bool { return r.action != action }
	r.manager.queue.When(func() bool { return overtaken() || met() }, deadline, func() { then(overtaken()) })
}

func (r *switchRun) move() {
	m := r.manager
	r.moves = nil
	r.refusal = nil
	if r.invalid != nil {
		r.done(r.invalid)
		return
	}
	plan := m.planSwitch(r.changeSet, r.checked)
	r.await(plan.Finished, r.deadline, func(overtaken bool) {
		moves, refusal := plan.End()
		if overtaken || r.refuse(report.Refusal(refusal)) {
			return
		}
		r.moves, r.plan = moves, plan
		r.setProvisional(true)
		r.device.Reserve(slices.Concat(plan.Reserved(), r.pathsBefore))
		plan.Apply(m.queue.Now())
		r.await(func() bool { return plan.Settle(m.queue.Now()) }, r.deadline, func(overtaken bool) {
			if !overtaken && !r.refuse(report.Refusal(plan.Err())) {
				r.done(nil)
			}
		})
	})
}

func (m *Manager) planSwitch(changeSet hold.ChangeSet, since time.Time) *failover.SwitchPlan {
	now := m.queue.Now()
	if now.Sub(since) > freshFor {
		since = now
	}
	return m.engine.PlanSwitch(now, since, changeSet, m.groups.scope(changeSet.Claim), m.holds.standing(changeSet))
}

// refuse ends the move if there is a refusal and the switch is not forced. It reports whether the move has ended.
func (r *switchRun) refuse(refusal *api.Refusal) bool {
	if refusal == nil {
		return false
	}
	r.refusal = refusal
	if r.changeSet.Force {
		return false
	}
	r.done(failureOf(refusal))
	return true
}

func failureOf(refusal *api.Refusal) *commands.Failure {
	result := commands.Internal
	switch refusal.Code {
	case api.CodeTimeout:
		result = commands.Timeout
	case api.CodeBusy, api.CodeInDoubt:
		result = commands.Again
	}
	return &commands.Failure{Result: result, Cause: refusal.Message}
}

// keep makes the move permanent. It succeeds even if the disk fails: the group has decided, and memory has the holds.
func (r *switchRun) keep() {
	m := r.manager
	before := m.records.Set
	m.records.Set = m.kept(r.changeSet)
	r.setProvisional(false)
	// A pause needs no write here: the two-phase commit stores it.
	if m.records.Equal(before) || r.changeSet.IsPause() {
		r.done(nil)
		return
	}
	m.disk.save(func(error) { r.done(nil) })
}

func (r *switchRun) restore() {
	m := r.manager
	r.setProvisional(false)
	isRestored := m.engine.Restore(m.queue.Now(), r.device.Reserved())
	r.await(isRestored, m.queue.Now().Add(restoreWithin), func(bool) { r.done(nil) })
}

func (r *switchRun) isProvisional() bool { return slices.Contains(r.manager.holds.provisional, r) }

func (r *switchRun) setProvisional(provisional bool) {
	if provisional != r.isProvisional() {
		r.manager.holds.setProvisional(r, provisional)
		r.changed()
	}
}

// resume replays the commands of a switch that an earlier daemon had brought as far as wait.
func (r *switchRun) resume(reserved []commands.ReservedLink) {
	now := r.manager.queue.Now()
	r.device.Handle(now, commands.Order{Command: commands.Switch})
	r.device.Reserve(reserved)
	r.device.Done(now, nil)
	r.device.Handle(now, commands.Order{Command: commands.Wait})
	r.setProvisional(true)
}
