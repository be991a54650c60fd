package failover

import (
	"testing"
	"time"

	"github.com/nicd/nicd/internal/failover/hold"
)

// The link is where a's switch wants it, while b's move home from an earlier switch is on the wire.
func TestASwitchOutlastsAMoveThatCrossesIt(t *testing.T) {
	w, a, b := startedPair(asConfigured)
	job, port := w.job(), a.view.Self.Ports[0].Address
	a.engine.settings.AutoFailback = false
	w.setHeld(a.cables[0], true, job)
	w.run(time.Second)
	w.setHeld(a.cables[0], false, job)
	w.run(10 * time.Millisecond)

	changes := hold.ChangeSet{Changes: []hold.Change{{Port: port, Hold: true}}}
	plan := a.engine.PlanSwitch(w.now, w.now, changes, job, []Hold{{Port: port, Group: job}})
	w.run(10 * time.Millisecond)
	if moves, refusal := plan.End(); len(moves) != 1 || moves[0].From != 1 || refusal != nil {
		t.Fatalf("the plan gave %v and %v", moves, refusal)
	}
	b.engine.planMove(w.now, w.now, b.engine.links[0], b.engine.paths[0])
	for b.rail(0) != 0 {
		w.run(time.Microsecond)
	}
	w.setHeld(a.cables[0], true, job)
	plan.Apply(w.now)
	plan.Settled(w.now)
	for a.engine.links[0].onBackup() {
		w.run(time.Microsecond)
	}

	for deadline := w.now.Add(time.Second); !plan.Settled(w.now) && w.now.Before(deadline); {
		w.run(10 * time.Microsecond)
	}
	if refusal := plan.Err(); refusal != nil || a.rail(0) != 1 || b.rail(0) != 1 {
		t.Errorf("the link is on rails %d and %d: %v", a.rail(0), b.rail(0), refusal)
	}
}
