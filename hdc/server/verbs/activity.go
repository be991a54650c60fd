package verbs

import (
	"sync/atomic"
	"time"
)

const (
	// quietFor is far longer than the gap between two messages of one move.
	quietFor    = 300 * time.Millisecond
	quietWithin = 3 * time.Second
)

// An Activity lets a daemon wait for moves to end before it stops, since a firewall may keep the programs from
// ending a move by themselves. The zero Activity is ready to use.
type Activity struct {
	programs, messages atomic.Int64
}

// AwaitQuiet waits, for a bounded time, until the programs' messages have ceased. With no program it returns at once.
func (a *Activity) AwaitQuiet() {
	for deadline := time.Now().Add(quietWithin); a.programs.Load() > 0 && time.Now().Before(deadline); {
		before := a.messages.Load()
		time.Sleep(quietFor)
		if a.messages.Load() == before {
			return
		}
	}
}
