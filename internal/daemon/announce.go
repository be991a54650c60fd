package daemon

import (
	"fmt"
	"strings"
	"time"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/support/text"
)

// announce counts events, logs them and publishes them to watchers. It never blocks.
func (d *daemon) announce(events ...api.Event) {
	for _, event := range events {
		if d.Observe && len(event.Moves) > 0 {
			event.Message = strings.Replace(event.Message, "moved", "would have moved", 1)
		} else {
			d.metrics.CountMoves(event)
		}
		d.metrics.Count(event)
		d.notifier.changed()
		d.entries.Add(event.Time, func(at time.Time) {
			event.Time = at
			d.Log.Event(event)
			d.feed.Publish(event)
		})
	}
}

// announceSettled announces the events that the engine has finished. The log holds later entries back until the engine
// has finished the rest.
func (d *daemon) announceSettled(events []api.Event) {
	d.announce(events...)
	d.entries.HoldFrom(d.engine.OldestUnsettled())
}

func (d *daemon) announcef(kind api.EventType, format string, args ...any) {
	d.announce(api.Event{Time: time.Now(), Type: kind, Message: text.OneLine(fmt.Sprintf(format, args...))})
}

// warnf logs a warning that is not an event.
func (d *daemon) warnf(format string, args ...any) {
	message := text.OneLine(fmt.Sprintf(format, args...))
	d.entries.Add(time.Now(), func(at time.Time) { d.Log.WithTime(at).Warn(message) })
}
