package failover_test

import (
	"testing"
	"time"

	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
)

// The link is where a's switch wants it, while b's move home from an earlier switch is on the wire.
func TestASwitchOutlastsAMoveThatCrossesIt(t *testing.T) {
	w, a, b := startedPair(asConfigured)
	job, port := w.job(), a.View.Self.Ports[0].Address
	a.Engine.Settings().AutoFailback = false
	w.setHeld(a.cables[0], true, job)
	w.run(time.Second)
	w.setHeld(a.cables[0], false, job)
	w.run(10 * time.Millisecond)

	changes := hold.ChangeSet{Changes: []hold.Change{{Port: port, Hold: true}}}
	plan := a.Engine.PlanSwitch(w.Now(), w.Now(), changes, job, []failover.Hold{{Port: port, Group: job}})
	w.run(10 * time.Millisecond)
	if moves, refusal := plan.End(); len(moves) != 1 || moves[0].From != 1 || refusal != nil {
		t.Fatalf("the plan gave %v and %v", moves, refusal)
	}
	b.Engine.PlanMove(w.Now(), 0, 0)
	for b.rail(0) != 0 {
		w.run(time.Microsecond)
	}
	w.setHeld(a.cables[0], true, job)
	plan.Apply(w.Now())
	plan.Settle(w.Now())
	for a.Engine.Report(0).Active != 0 {
		w.run(time.Microsecond)
	}

	for deadline := w.Now().Add(time.Second); !plan.Settle(w.Now()) && w.Now().Before(deadline); {
		w.run(10 * time.Microsecond)
	}
	if refusal := plan.Err(); refusal != nil || a.rail(0) != 1 || b.rail(0) != 1 {
		t.Errorf("the link is on rails %d and %d: %v", a.rail(0), b.rail(0), refusal)
	}
}
