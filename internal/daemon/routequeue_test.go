package daemon

import (
	"slices"
	"testing"
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
)

func TestRoutesWaitForRuntimesAndPeers(t *testing.T) {
	start := time.Unix(1<<30, 0)
	for _, test := range []struct {
		name                  string
		toldRuntime, isBehind bool
		wait                  time.Duration
	}{
		{"nothing is more urgent", false, false, 0},
		{"a runtime was told", true, false, runtimesFirst},
		{"peers are still to be told", false, true, updatesFirst},
		{"both", true, true, runtimesFirst + updatesFirst},
	} {
		t.Run(test.name, func(t *testing.T) {
			var routed []cluster.LinkID
			q := routeQueue{route: func(link cluster.LinkID, _ cluster.Forwarding) { routed = append(routed, link) }}
			due := start.Add(test.wait)
			q.add(start, []failover.ForwardingUpdate{{Link: 1}}, test.toldRuntime)
			q.flushIfDue(due.Add(-1), test.isBehind)
			if routed != nil {
				t.Fatalf("%v were routed early", routed)
			}
			q.add(due, []failover.ForwardingUpdate{{Link: 0}}, true) // this must not put off the first
			q.flushIfDue(due, test.isBehind)
			if !slices.Equal(routed, []cluster.LinkID{1, 0}) {
				t.Errorf("%v were routed", routed)
			}
			if q.waiting != nil || !q.due.IsZero() {
				t.Errorf("%v still wait, until %v", q.waiting, q.due)
			}
		})
	}
}
