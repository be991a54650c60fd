package commands

import (
	"net/netip"
	"slices"
	"time"
)

// A phase is how far a Device has got with a switch.
//
//	      switch           Done            wait            all-switched
//	idle ────────► moving ──────► planned ──────► waiting ─────────────► keeping
//	 ▲               │ fail, or      │ fail, or      │ fail, or             │
//	 │               │ Move fails    │ timeout       │ timeout              │
//	 │     Done      ▼               │               │                      │ Done
//	 ├────────── restoring ◄─────────┴───────────────┘                      │
//	 └──────────────────────────────────────────────────────────────────────┘
type phase uint8

const (
	idle phase = iota
	moving
	planned
	waiting
	keeping
	restoring
)

// An Action is work on the link table. The caller does it and then calls Done,
// unless a later step has brought another action by then.
type Action uint8

// The actions.
const (
	NoAction Action = iota
	// Move proves the target paths, calls Reserve, and moves the links provisionally.
	Move
	// Keep makes the move permanent.
	Keep
	// Restore undoes the move, for each reserved link whose path still works.
	Restore
)

// A ReservedLink is a link, by its home addresses, and the path that it had before the switch.
type ReservedLink struct {
	Local     netip.Addr `json:"local"`
	Remote    netip.Addr `json:"remote"`
	ViaLocal  netip.Addr `json:"via_local"`
	ViaRemote netip.Addr `json:"via_remote"`
}

// A Step is what a Device wants done next. An order that gets no Reply at once gets the one from Done.
type Step struct {
	Action Action
	Reply  *Reply
}

// A Device is nicd's side of the four commands, and is no network device. It runs one switch at a time, for a runtime's
// channel or for a switch that nicd leads.
type Device struct {
	// Timeout limits each wait for the host. Zero means that it waits for ever.
	Timeout time.Duration

	phase    phase
	number   uint64
	request  Request
	reserved []ReservedLink
	due      time.Time
	outcome  Reply // of the latest switch, once it is decided
}

// Handle takes an order whose request is sorted.
func (d *Device) Handle(now time.Time, order Order) Step {
	switch order.Command {
	case None:
		return d.post(Idle)
	case Switch:
		return d.begin(order)
	case Wait, AllSwitched, Fail:
	default:
		return refuse(order, NotSupport, "command %s is not one of this exchange", order.Command)
	}
	switch {
	case d.number == 0:
		return refuse(order, Para, "%s came without a switch", order.Command)
	case order.Number != 0 && order.Number != d.number:
		return refuse(order, Para, "%s is for switch %d, but the latest is %d", order.Command, order.Number, d.number)
	case order.Command == Fail:
		return d.fail(order)
	default:
		return d.advance(now, order)
	}
}

func (d *Device) begin(order Order) Step {
	same := slices.Equal(order.Request, d.request)
	switch numbered := order.Number != 0; {
	case numbered && order.Number < d.number:
		return refuse(order, Para, "switch %d is late: the latest is %d", order.Number, d.number)
	case numbered && order.Number == d.number && !same:
		return refuse(order, Para, "switch %d was another request", d.number)
	case numbered && order.Number == d.number && d.phase == idle && d.outcome.Status == SwitchSuccess:
		return refuse(order, Para, "switch %d is over: the next needs a higher number", d.number)
	case numbered && order.Number == d.number, !numbered && same && d.undecided():
		return d.repeat()
	case d.phase != idle:
		return refuse(order, Again, "switch %d is not over", d.number)
	}
	d.phase = moving
	d.number = max(order.Number, d.number+1, 1)
	d.request = order.Request
	d.reserved = nil
	return Step{Action: Move}
}

func (d *Device) undecided() bool {
	return d.phase == moving || d.phase == planned || d.phase == waiting
}

// repeat answers an order that changes nothing. The reply is the switch's present status.
func (d *Device) repeat() Step {
	switch d.phase {
	case idle:
		return Step{Reply: new(d.outcome)}
	case planned, waiting:
		return d.post(PlanSwitch)
	default:
		return Step{}
	}
}

func (d *Device) advance(now time.Time, order Order) Step {
	switch {
	case !d.undecided():
		return d.repeat()
	case d.phase == moving:
		return refuse(order, Again, "%s came before plan-switch", order.Command)
	case order.Command == Wait:
		if d.phase == planned {
			d.await(now, waiting)
		}
		return d.post(WaitResult)
	case d.phase == planned:
		return refuse(order, Para, "all-switched came before wait")
	default:
		d.decide(keeping, SwitchSuccess, Failure{})
		return Step{Action: Keep}
	}
}

func (d *Device) fail(order Order) Step {
	switch {
	case d.undecided():
		d.decide(restoring, SwitchFail, Failure{Internal, "the host said fail"})
		return Step{Action: Restore}
	case d.outcome.Status == SwitchSuccess:
		return refuse(order, Para, "switch %d has succeeded already", d.number)
	default:
		d.outcome.Status = SwitchFail // a rank that could not plan also gets the group's decision
		return d.repeat()
	}
}

// Reserve records the links' paths just before Move changes them.
func (d *Device) Reserve(links []ReservedLink) { d.reserved = links }

// Reserved returns the links that Restore puts back.
func (d *Device) Reserved() []ReservedLink { return d.reserved }

// Done reports the end of the latest action. Only Move can fail.
func (d *Device) Done(now time.Time, failure *Failure) Step {
	switch {
	case d.phase == moving && failure != nil:
		d.decide(restoring, SwitchError, *failure)
		return Step{Action: Restore}
	case d.phase == moving:
		d.await(now, planned)
	case d.phase == keeping || d.phase == restoring:
		d.phase = idle
		d.reserved = nil
	}
	return d.repeat()
}

// Due is when the host will have been silent for too long. The zero time means never.
func (d *Device) Due() time.Time { return d.due }

// Expire rolls the switch back if Due has come.
func (d *Device) Expire(now time.Time) Step {
	if d.due.IsZero() || now.Before(d.due) {
		return Step{}
	}
	missing := "wait"
	if d.phase == waiting {
		missing = "verdict"
	}
	d.decide(restoring, SwitchFail, *Failf(Timeout, "no %s came within %v", missing, d.Timeout))
	return Step{Action: Restore}
}

func (d *Device) await(now time.Time, next phase) {
	d.phase = next
	if d.Timeout > 0 {
		d.due = now.Add(d.Timeout)
	}
}

func (d *Device) decide(next phase, status Status, why Failure) {
	d.phase = next
	d.due = time.Time{}
	d.outcome = Reply{Status: status, Result: why.Result, Number: d.number, Cause: why.Cause}
}

func (d *Device) post(status Status) Step {
	return Step{Reply: &Reply{Status: status, Number: d.number}}
}

func refuse(order Order, result Result, format string, args ...any) Step {
	return Step{Reply: new(Failf(result, format, args...).Reply(order.Number))}
}
