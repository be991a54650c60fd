package logging

import (
	"slices"
	"sync"
	"time"
)

// A Sequencer writes entries in the order of their times. The entry that sums up a fault has the time of the fault's
// first sign but is finished later, so other entries wait for it. The zero Sequencer is ready, and is safe for
// concurrent use.
type Sequencer struct {
	mu       sync.Mutex
	waiting  []waitingEntry // in order of time
	heldFrom time.Time
	written  time.Time // the time of the latest entry
}

type waitingEntry struct {
	at    time.Time
	write func(at time.Time)
}

// Add calls write, now or later, with a time that is no earlier than any written before. write must not block.
func (s *Sequencer) Add(at time.Time, write func(at time.Time)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	place := len(s.waiting)
	for place > 0 && s.waiting[place-1].at.After(at) {
		place--
	}
	s.waiting = slices.Insert(s.waiting, place, waitingEntry{at, write})
	s.release()
}

// DelayFrom delays the entries from time t on, up to the length of the log's queue. The zero time delays none.
func (s *Sequencer) DelayFrom(t time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heldFrom = t
	s.release()
}

func (s *Sequencer) release() {
	for len(s.waiting) > 0 {
		next := s.waiting[0]
		isHeld := !s.heldFrom.IsZero() && !next.at.Before(s.heldFrom)
		if isHeld && len(s.waiting) < queueLength {
			return
		}
		s.waiting = s.waiting[1:]
		if next.at.After(s.written) {
			s.written = next.at
		}
		next.write(s.written)
	}
}
