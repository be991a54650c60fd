package daemon

import (
	"time"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/failover"
)

// A move needs no route, but the reconciler then checks the link's fallback routes, which occupies a core. That check
// waits runtimesFirst if a runtime has to hear of the move, and up to updatesFirst for the updates to peers.
const (
	runtimesFirst = 500 * time.Microsecond
	updatesFirst  = 50 * time.Millisecond
)

// A routeQueue keeps links' moves from the reconciler while more urgent work is left. The loop's lock guards it.
type routeQueue struct {
	// route gives one move to the reconciler.
	route   func(cluster.LinkID, cluster.Forwarding)
	waiting []failover.ForwardingUpdate
	// due is zero while nothing waits.
	due time.Time
}

// add queues updates. The oldest waiting update sets the time for all.
func (q *routeQueue) add(now time.Time, updates []failover.ForwardingUpdate, toldRuntime bool) {
	if q.waiting == nil && len(updates) > 0 {
		q.due = now
		if toldRuntime {
			q.due = now.Add(runtimesFirst)
		}
	}
	q.waiting = append(q.waiting, updates...)
}

// flushIfDue flushes the queue if its time has come. isBehind says that the engine still has updates for peers.
func (q *routeQueue) flushIfDue(now time.Time, isBehind bool) {
	late := now.Sub(q.due)
	if late >= updatesFirst || late >= 0 && !isBehind {
		q.flush()
	}
}

func (q *routeQueue) flush() {
	for _, update := range q.waiting {
		q.route(update.Link, update.Forwarding)
	}
	q.waiting = nil
	q.due = time.Time{}
}
