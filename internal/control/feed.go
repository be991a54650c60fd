package control

import (
	"sync"

	"github.com/nicd/nicd/internal/api"
)

const (
	readerBacklog = 256
	eventsKept    = 32
)

// A Feed passes events to its readers, and never waits for a reader. The zero Feed is ready.
type Feed struct {
	mu      sync.Mutex // guards the rest, and the readers' counts
	readers map[*reader]struct{}
	dropped int64
	recent  []api.Event
}

type reader struct {
	uid    uint32
	events chan api.Event
	missed int
}

// Publish gives an event to every reader that has room for it.
func (f *Feed) Publish(event api.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for r := range f.readers {
		select {
		case r.events <- event:
		default:
			r.missed++
			f.dropped++
		}
	}
	event.Moves = nil
	event.Peers = nil
	f.recent = append(f.recent[max(len(f.recent)+1-eventsKept, 0):], event)
}

// Dropped counts the events that readers have missed.
func (f *Feed) Dropped() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.dropped
}

func (f *Feed) latest() []api.Event {
	f.mu.Lock()
	defer f.mu.Unlock()
	return append([]api.Event{}, f.recent...)
}

// subscribe returns nil if the user has too many readers.
func (f *Feed) subscribe(uid uint32) *reader {
	f.mu.Lock()
	defer f.mu.Unlock()
	watching := 0
	for r := range f.readers {
		if r.uid == uid {
			watching++
		}
	}
	if watching >= maxWatchers {
		return nil
	}
	if f.readers == nil {
		f.readers = map[*reader]struct{}{}
	}
	r := &reader{uid: uid, events: make(chan api.Event, readerBacklog)}
	f.readers[r] = struct{}{}
	return r
}

func (f *Feed) unsubscribe(r *reader) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.readers, r)
}

// takeMissed returns and clears the count of events that a reader has missed. It returns zero until the reader has
// caught up.
func (f *Feed) takeMissed(r *reader) (missed int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(r.events) == 0 {
		missed = r.missed
		r.missed = 0
	}
	return missed
}
