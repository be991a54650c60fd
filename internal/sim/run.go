package sim

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/config"
	"github.com/nicd/nicd/internal/failover/report"
	"github.com/nicd/nicd/internal/support/text"
)

// warmUp is time for the daemons to protect all links before the scenario begins.
const warmUp = 3 * time.Second

// A Line is one event or result. The key "message" has the words, and "event" the kind.
type Line map[string]any

type run struct {
	*world
	lines  []Line
	failed int
}

// Run plays a scenario. The lines tell what happened in order of time, and then each port's load. Run also returns how
// many expectations failed.
func Run(s *config.Scenario) (lines []Line, failed int, _ error) {
	w, err := newWorld(s, -warmUp)
	if err != nil {
		return nil, 0, err
	}
	r := &run{world: w}
	w.RunUntil(zero)
	w.onEvent = r.record
	r.startSharing()
	for _, event := range s.Events {
		w.At(zero.Add(event.At), func() { r.play(event) })
	}
	for _, expectation := range s.Expectations {
		w.runTo(zero.Add(expectation.At))
		r.check(expectation)
	}
	w.runTo(zero.Add(cmp.Or(s.Until, r.settled())))
	for _, n := range w.nodes {
		for _, event := range report.Events(n.Engine.Flush(w.Now()), false) {
			r.record(n, event)
		}
	}
	slices.SortStableFunc(r.lines, func(a, b Line) int {
		return cmp.Compare(a["at_ms"].(float64), b["at_ms"].(float64))
	})
	r.reportPorts()
	return r.lines, r.failed, nil
}

// settled is when the last event has had time for a failback, or for an eviction and the round after it.
func (r *run) settled() time.Duration {
	const spare = 2 * time.Second
	var last, wait time.Duration
	for _, event := range r.Events {
		last = event.At
		if event.Verb == "repair" {
			wait = 2 * r.HoldDown
		}
	}
	if r.Leases != nil {
		wait += r.Share.Grace + 2*r.Share.Interval
	}
	return max(last+wait+spare, r.Now().Sub(zero))
}

func (r *run) say(line Line, format string, args ...any) {
	line["at_ms"] = float64(r.Now().Sub(zero).Microseconds()) / 1000
	line["message"] = text.OneLine(fmt.Sprintf(format, args...))
	r.lines = append(r.lines, line)
}

// record adds a line for a featured node's event, at the time that the event began. Other nodes' events would only
// repeat the featured nodes'.
func (r *run) record(n *node, event api.Event) {
	if !n.featured || event.Time.Before(zero) {
		return
	}
	line := Line{"event": event.Type, "node": n.View.Self.Name, "moves": len(event.Moves)}
	r.say(line, "%s: %s", n.View.Self.Name, event.Message)
	line["at_ms"] = float64(event.Time.Sub(zero).Microseconds()) / 1000
}
