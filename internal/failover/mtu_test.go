package failover_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/internal/failover/hold"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/internal/sim/simtest"
)

func TestADetoursMTU(t *testing.T) {
	for _, c := range []struct {
		traits      string
		mtu         int // after the move, or zero if no lower
		smallBackup bool
	}{
		{traits: ""},
		{traits: "old prefixes"},
		{traits: "small", mtu: 1400, smallBackup: true},
		{traits: "measured", mtu: 1300, smallBackup: true},
		{traits: "routed"},
		{traits: "routed old", mtu: 1480},
		{traits: "routed shared"},
		{traits: "routed prefixes"},
		{traits: "routed shared small prefixes", mtu: 1400, smallBackup: true},
	} {
		has := func(trait string) bool { return strings.Contains(c.traits, trait) }
		fabric := simtest.Rails
		if has("routed") {
			fabric = simtest.Routed
		}
		w, a, _ := startedPairOn(fabric, func(w *world, _, b *host) {
			b.predatesLabels = has("old")
			if has("shared") {
				b.onlyLabel = 1
			}
			if has("small") {
				b.cables[1].MTU = 1400
			}
			if has("prefixes") {
				w.config[1].Ports[0].Prefixes = []netip.Prefix{netip.MustParsePrefix("10.244.2.0/24")}
			}
		})
		if has("measured") {
			a.Engine.SetPathMTU(w.Now(), 1, 1300)
		}
		status := report.Status(a.Engine, w.Now()).Links[0]
		figure := strings.Contains(status.Reason, fmt.Sprintf("is %d, not 1500", c.mtu))
		if (status.Code == api.CodeSmallBackup) != c.smallBackup || figure != c.smallBackup {
			t.Errorf("%q: the status is %+v", c.traits, status.Why)
		}

		port := a.View.Self.Ports[0].Address
		changes := hold.ChangeSet{Changes: []hold.Change{{Port: port, Hold: true}}}
		plan := a.Engine.PlanSwitch(w.Now(), w.Now(), changes, nil, []failover.Hold{{Port: port}})
		w.run(10 * time.Millisecond)
		moves, refusal := plan.End()
		if refusal != nil || len(moves) != 1 || moves[0].MTU.To != c.mtu {
			t.Errorf("%q: the switch has %+v, %v", c.traits, moves, refusal)
		}
	}
}
