package switchover

import (
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
)

const (
	// restoreWithin bounds the wait for links to be back. One that is slower still goes on its way.
	restoreWithin = time.Second
	// freshFor is how long the proofs of a switch's check serve for its move.
	freshFor = 250 * time.Millisecond
)

// An switchRun is one state machine, and the work on real links that it asks for.
type switchRun struct {
	manager *Manager
	device  commands.Device
	// intent and its deadline are set before each switch.
	intent   hold.ChangeSet
	deadline time.Time
	// checked is when this switch began to prove its paths, if it has before it moves them.
	checked time.Time
	// pathsBefore are the links as they were then, before a peer could move them and, in a crash, forget from where.
	pathsBefore []commands.ReservedLink
	// invalid, if set, is why the switch cannot begin.
	invalid *commands.Failure

	// moves and rehearsal are known once the links move, and refusal once they cannot.
	moves   []failover.PlannedMove
	plan    *failover.SwitchPlan
	refusal *api.Refusal

	// action counts the actions begun, so that one which is overtaken can tell.
	action int
	// waiting are the callers who get the next reply. With none, unasked gets it.
	waiting []func(commands.Reply)
	unasked func(commands.Reply)
	// changed is called when the switch becomes provisional, and when it ceases to be.
	changed func()
}

func newSwitchRun(b *Manager, timeout time.Duration) *switchRun {
	return &switchRun{manager: b, device: commands.Device{Timeout: timeout}, unasked: func(commands.Reply) {}, changed: func() {}}
}

// command calls begin if the order starts a new switch.
func (x *switchRun) command(order commands.Order, begin func(), reply func(commands.Reply)) {
	due := x.device.Due()
	step := x.device.Handle(x.manager.queue.Now(), order)
	if step.Reply != nil {
		reply(*step.Reply)
		if !x.device.Due().Equal(due) {
			x.watchHost()
		}
		return
	}
	if x.waiting = append(x.waiting, reply); step.Action == commands.Move {
		begin()
	}
	x.carryOut(step)
}

func (x *switchRun) carryOut(step commands.Step) {
	if step.Action != commands.NoAction {
		x.action++
	}
	switch step.Action {
	case commands.Move:
		x.move()
	case commands.Keep:
		x.keep()
	case commands.Restore:
		x.restore()
	case commands.NoAction:
	}
}

func (x *switchRun) done(failure *commands.Failure) {
	step := x.device.Done(x.manager.queue.Now(), failure)
	if step.Reply == nil {
		x.carryOut(step)
		return
	}
	x.watchHost()
	waiting := x.waiting
	if x.waiting = nil; waiting == nil {
		x.unasked(*step.Reply)
	}
	for _, reply := range waiting {
		reply(*step.Reply)
	}
}

func (x *switchRun) watchHost() {
	if due := x.device.Due(); !due.IsZero() {
		x.manager.queue.When(func() bool { return !x.device.Due().Equal(due) }, due, func() { x.carryOut(x.device.Expire(x.manager.queue.Now())) })
	}
}

// await is When for the present action. It tells then whether another has overtaken that.
func (x *switchRun) await(met func() bool, deadline time.Time, then func(overtaken bool)) {
	action := x.action
	x.manager.queue.When(func() bool { return x.action != action || met() }, deadline, func() { then(x.action != action) })
}

func (x *switchRun) move() {
	b := x.manager
	if x.moves, x.refusal = nil, nil; x.invalid != nil {
		x.done(x.invalid)
		return
	}
	plan := b.planSwitch(x.intent, x.checked)
	x.await(plan.Finished, x.deadline, func(overtaken bool) {
		moves, refusal := plan.End()
		if overtaken || x.refuse(refusal) {
			return
		}
		x.moves, x.plan = moves, plan
		x.setProvisional(true)
		x.device.Reserve(slices.Concat(plan.Reserved(), x.pathsBefore))
		plan.Apply(b.queue.Now())
		x.await(func() bool { return plan.Settled(b.queue.Now()) }, x.deadline, func(overtaken bool) {
			if !overtaken && !x.refuse(plan.Err()) {
				x.done(nil)
			}
		})
	})
}

func (b *Manager) planSwitch(intent hold.ChangeSet, since time.Time) *failover.SwitchPlan {
	now := b.queue.Now()
	if now.Sub(since) > freshFor {
		since = now
	}
	return b.engine.PlanSwitch(now, since, intent, b.scope(intent.Claim), b.standing(intent))
}

// refuse ends the move if there is a refusal that is not overridden.
func (x *switchRun) refuse(refusal *api.Refusal) bool {
	if refusal == nil {
		return false
	}
	if x.refusal = refusal; x.intent.Force {
		return false
	}
	x.done(failureOf(refusal))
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

// keep succeeds even if the disk fails: the group has decided, and the holds stand in memory.
func (x *switchRun) keep() {
	b := x.manager
	before := b.records.Set
	b.records.Set = b.kept(x.intent)
	x.setProvisional(false)
	// A pause needs no write here: the agreement stores it.
	if b.records.Equal(before) || x.intent.IsPause() {
		x.done(nil)
		return
	}
	b.save(func(error) { x.done(nil) })
}

func (x *switchRun) restore() {
	b := x.manager
	x.setProvisional(false)
	x.await(b.engine.Restore(b.queue.Now(), x.device.Reserved()), b.queue.Now().Add(restoreWithin), func(bool) { x.done(nil) })
}

func (x *switchRun) isProvisional() bool { return slices.Contains(x.manager.provisional, x) }

func (x *switchRun) setProvisional(provisional bool) {
	b := x.manager
	if provisional == x.isProvisional() {
		return
	}
	if b.provisional = slices.DeleteFunc(b.provisional, func(other *switchRun) bool { return other == x }); provisional {
		b.provisional = append(b.provisional, x)
	}
	b.Enforce()
	x.changed()
}

// resume replays the exchange that an earlier daemon had brought as far as wait.
func (x *switchRun) resume(reserved []commands.ReservedLink) {
	now := x.manager.queue.Now()
	x.device.Handle(now, commands.Order{Command: commands.Switch})
	x.device.Reserve(reserved)
	x.device.Done(now, nil)
	x.device.Handle(now, commands.Order{Command: commands.Wait})
	x.setProvisional(true)
}
