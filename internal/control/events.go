package control

import (
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/nicd/nicd/internal/api"
)

const codeTooManyWatchers = "too-many-watchers"

func (s Server) serveEvents(w http.ResponseWriter, r *http.Request) {
	// Subscribing before the snapshot may repeat a change, but cannot miss one.
	reader := s.Feed.subscribe(connOf(r).Caller.UID)
	if reader == nil {
		reply(w, nil, api.Refusef(codeTooManyWatchers, "%d of this user's clients are watching already", maxWatchers))
		return
	}
	defer s.Feed.unsubscribe(reader)
	status, err := s.status(r)
	if err != nil {
		return
	}

	w.Header().Set("Content-Type", "application/x-ndjson")
	stream := http.NewResponseController(w)
	_ = stream.SetWriteDeadline(time.Time{}) // a watcher may pause for any time
	event := api.Event{Time: time.Now(), Type: api.EventSnapshot, Message: status.Summary(), Status: &status}
	for json.NewEncoder(w).Encode(event) == nil && stream.Flush() == nil {
		if missed := s.Feed.takeMissed(reader); missed > 0 {
			message := fmt.Sprintf("too slow: missed %d events", missed)
			event = api.Event{Time: time.Now(), Type: api.EventMissed, Missed: missed, Message: message}
			continue
		}
		select {
		case event = <-reader.events:
		case <-r.Context().Done():
			return
		}
	}
}
