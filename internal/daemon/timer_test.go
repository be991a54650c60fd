package daemon

import (
	"context"
	"testing"
	"time"
)

// startTimer runs a timer until the test ends. It returns after the first tick, with a function that waits for the
// next.
func startTimer(t *testing.T) (_ *timer, awaitTick func()) {
	t.Helper()
	tm, err := newTimer()
	if err != nil {
		t.Fatal(err)
	}
	ticks := make(chan struct{}, 16)
	ended := make(chan error)
	go func() { ended <- tm.run(t.Context(), func() { ticks <- struct{}{} }) }()
	t.Cleanup(func() {
		if err := <-ended; err != nil {
			t.Error(err)
		}
		tm.close()
	})
	awaitTick = func() {
		t.Helper()
		select {
		case <-ticks:
		case <-time.After(30 * time.Second):
			t.Fatal("the timer did not tick")
		}
	}
	awaitTick()
	return tm, awaitTick
}

func TestTheTimerTicksAtTheLatestTimeSet(t *testing.T) {
	tm, awaitTick := startTimer(t)
	tm.set(time.Now().Add(time.Hour))
	due := time.Now().Add(5 * time.Millisecond)
	tm.set(due)
	tm.set(time.Time{}) // this must not disarm the timer
	awaitTick()
	if early := time.Until(due); early > 0 {
		t.Errorf("the tick came %v early", early)
	}
}

func TestAPastTimeTicksAgainAfterExpired(t *testing.T) {
	tm, awaitTick := startTimer(t)
	past := time.Now().Add(-time.Second)
	for range 2 {
		tm.set(past)
		awaitTick()
		tm.expired()
	}
}

func TestTheTimerRunsAgainAfterAReload(t *testing.T) {
	tm, err := newTimer()
	if err != nil {
		t.Fatal(err)
	}
	defer tm.close()
	for run := range 100 {
		ctx, cancel := context.WithCancel(t.Context())
		ticks := 0
		err := tm.run(ctx, func() {
			ticks++
			tm.expired()
			if ticks == 1 {
				tm.set(time.Now())
			} else {
				cancel()
			}
		})
		cancel()
		if err != nil || ticks != 2 {
			t.Fatalf("run %d ended after %d ticks, with the error %v", run, ticks, err)
		}
	}
}
