package report

import (
	"slices"
	"testing"

	"github.com/nicd/nicd/internal/failover"
	"github.com/nicd/nicd/linkstate"
)

func TestEveryCauseOfAFaultHasACodeAndASentence(t *testing.T) {
	onlyForRuntimes := []failover.Cause{failover.NoLink, failover.NoHello, failover.HoldYielded}
	for cause := failover.PortDown; cause <= failover.NoBackupPort; cause++ {
		why := explain(failover.Fault{Cause: cause, State: linkstate.PortNoCarrier})
		if !slices.Contains(onlyForRuntimes, cause) && (why.Code == "" || why.Reason == "") {
			t.Errorf("cause %d has the code %q and the sentence %q", cause, why.Code, why.Reason)
		}
	}
}
