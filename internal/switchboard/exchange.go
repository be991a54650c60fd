package switchboard

import (
	"slices"
	"time"

	"github.com/nicd/nicd/commands"
	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/hold"
)

const (
	// restoreWithin bounds the wait for links to be back. One that is slower still goes on its way.
	restoreWithin = time.Second
	// freshFor is how long the proofs of a switch's check serve for its move.
	freshFor = 250 * time.Millisecond
)

// An exchange is one state machine, and the work on real links that it asks for.
type exchange struct {
	board  *Board
	device commands.Device
	// intent and its deadline are set before each switch.
	intent   hold.Intent
	deadline time.Time
	// checked is when this switch began to prove its paths, if it has before it moves them.
	checked time.Time
	// foreseen are the links as they were then, before a peer could move them and, in a crash, forget from where.
	foreseen []commands.ReservedLink
	// invalid, if set, is why the switch cannot begin.
	invalid *commands.Failure

	// legs and rehearsal are known once the links move, and refusal once they cannot.
	legs      []failover.Leg
	rehearsal *failover.Rehearsal
	refusal   *api.Refusal

	// action counts the actions begun, so that one which is overtaken can tell.
	action int
	// waiting are the callers who get the next reply. With none, unasked gets it.
	waiting []func(commands.Reply)
	unasked func(commands.Reply)
	// changed is called when the switch becomes provisional, and when it ceases to be.
	changed func()
}

func newExchange(b *Board, timeout time.Duration) *exchange {
	return &exchange{board: b, device: commands.Device{Timeout: timeout}, unasked: func(commands.Reply) {}, changed: func() {}}
}

// command calls begin if the order starts a new switch.
func (x *exchange) command(order commands.Order, begin func(), reply func(commands.Reply)) {
	due := x.device.Due()
	step := x.device.Handle(x.board.queue.Now(), order)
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

func (x *exchange) carryOut(step commands.Step) {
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

func (x *exchange) done(failure *commands.Failure) {
	step := x.device.Done(x.board.queue.Now(), failure)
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

func (x *exchange) watchHost() {
	if due := x.device.Due(); !due.IsZero() {
		x.board.queue.When(func() bool { return !x.device.Due().Equal(due) }, due, func() { x.carryOut(x.device.Expire(x.board.queue.Now())) })
	}
}

// await is When for the present action. It tells then whether another has overtaken that.
func (x *exchange) await(met func() bool, deadline time.Time, then func(overtaken bool)) {
	action := x.action
	x.board.queue.When(func() bool { return x.action != action || met() }, deadline, func() { then(x.action != action) })
}

func (x *exchange) move() {
	b := x.board
	if x.legs, x.refusal = nil, nil; x.invalid != nil {
		x.done(x.invalid)
		return
	}
	rehearsal := b.rehearse(x.intent, x.checked)
	x.await(rehearsal.Finished, x.deadline, func(overtaken bool) {
		legs, refusal := rehearsal.End()
		if overtaken || x.refuse(refusal) {
			return
		}
		x.legs, x.rehearsal = legs, rehearsal
		x.setProvisional(true)
		x.device.Reserve(slices.Concat(rehearsal.Reserved(), x.foreseen))
		rehearsal.Perform(b.queue.Now())
		x.await(func() bool { return rehearsal.Settled(b.queue.Now()) }, x.deadline, func(overtaken bool) {
			if !overtaken && !x.refuse(rehearsal.Mishap()) {
				x.done(nil)
			}
		})
	})
}

func (b *Board) rehearse(intent hold.Intent, since time.Time) *failover.Rehearsal {
	now := b.queue.Now()
	if now.Sub(since) > freshFor {
		since = now
	}
	return b.engine.Rehearse(now, since, intent, b.scope(intent.Claim), b.standing(intent))
}

// refuse ends the move if there is a refusal that is not overridden.
func (x *exchange) refuse(refusal *api.Refusal) bool {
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
func (x *exchange) keep() {
	b := x.board
	before := b.records.Book
	b.records.Book = b.kept(x.intent)
	x.setProvisional(false)
	// A pause needs no write here: the agreement stores it.
	if b.records.Equal(before) || x.intent.IsPause() {
		x.done(nil)
		return
	}
	b.save(func(error) { x.done(nil) })
}

func (x *exchange) restore() {
	b := x.board
	x.setProvisional(false)
	x.await(b.engine.Restore(b.queue.Now(), x.device.Reserved()), b.queue.Now().Add(restoreWithin), func(bool) { x.done(nil) })
}

func (x *exchange) isProvisional() bool { return slices.Contains(x.board.provisional, x) }

func (x *exchange) setProvisional(provisional bool) {
	b := x.board
	if provisional == x.isProvisional() {
		return
	}
	if b.provisional = slices.DeleteFunc(b.provisional, func(other *exchange) bool { return other == x }); provisional {
		b.provisional = append(b.provisional, x)
	}
	b.Enforce()
	x.changed()
}

// resume replays the exchange that an earlier daemon had brought as far as wait.
func (x *exchange) resume(reserved []commands.ReservedLink) {
	now := x.board.queue.Now()
	x.device.Handle(now, commands.Order{Command: commands.Switch})
	x.device.Reserve(reserved)
	x.device.Done(now, nil)
	x.device.Handle(now, commands.Order{Command: commands.Wait})
	x.setProvisional(true)
}
