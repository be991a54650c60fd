package daemon

import (
	"fmt"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/daemon/logging"
	"github.com/nicd/nicd/internal/daemon/metrics"
	"github.com/nicd/nicd/internal/kernel"
	"github.com/nicd/nicd/internal/support/text"
)

// An announcer passes events to the log, the control socket's watchers, the metrics and systemd.
type announcer struct {
	observe  bool
	log      *logging.Logger
	entries  logging.Sequencer
	feed     control.Feed
	metrics  *metrics.Metrics
	notifier *notifier
}

// announce counts events, logs them and publishes them to watchers. It never blocks.
func (a *announcer) announce(events ...api.Event) {
	for _, event := range events {
		if !a.observe {
			a.metrics.CountMoves(event)
		}
		a.metrics.Count(event)
		a.notifier.changed()
		a.entries.Add(event.Time, func(at time.Time) {
			event.Time = at
			a.log.Event(event)
			a.feed.Publish(event)
		})
	}
}

func (a *announcer) announcef(kind api.EventType, format string, args ...any) {
	a.announce(api.Event{Time: time.Now(), Type: kind, Message: text.OneLine(fmt.Sprintf(format, args...))})
}

// warnf logs a warning that is not an event.
func (a *announcer) warnf(format string, args ...any) {
	message := text.OneLine(fmt.Sprintf(format, args...))
	a.entries.Add(time.Now(), func(at time.Time) { a.log.WithTime(at).Warn(message) })
}

// delayFrom delays the entries from a time on, since an earlier event is yet to be announced. Zero delays none.
func (a *announcer) delayFrom(t time.Time) { a.entries.DelayFrom(t) }

func (a *announcer) reportKernelError(err error) {
	a.announcef(api.EventKernelError, "cannot update the kernel, and will keep trying: %v", err)
}

func (a *announcer) reportMetricsError(err error) {
	a.announcef(api.EventMetricsError, "cannot serve metrics, and will keep trying: %v", err)
}

func (a *announcer) reportDrift(drift kernel.Drift) {
	a.announcef(api.EventRepaired, "%v", drift)
}
