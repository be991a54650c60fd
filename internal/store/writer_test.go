package store

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFailedWriteIsRepeatedAndReportedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reports := make(chan error, 10)
		w := NewWriter(func(err error) { reports <- err })
		defer w.Close()
		errFull := errors.New("full")
		var hasRoom atomic.Bool
		w.Put("file", func() error {
			if hasRoom.Load() {
				return nil
			}
			return errFull
		})
		time.Sleep(10 * retryAfter)
		if err := w.Flush(); !errors.Is(err, errFull) || len(reports) != 1 || !errors.Is(<-reports, errFull) {
			t.Fatalf("got %v and %d further reports", err, len(reports))
		}
		hasRoom.Store(true)
		time.Sleep(2 * retryAfter)
		if err := w.Err(); err != nil || len(reports) != 1 || <-reports != nil {
			t.Fatalf("with room again, got %v and %d further reports", err, len(reports))
		}
	})
}

func TestASlowWriteHoldsNobodyUpAndOnlyTheLatestFollows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := NewWriter(func(error) {})
		defer w.Close()
		thaw := make(chan error)
		w.Put("file", func() error { return <-thaw })
		synctest.Wait()
		var written []int
		answers := 0
		for version := range 3 {
			w.Put("file", func() error { written = append(written, version); return nil }, func(error) { answers++ })
		}
		if err := w.Flush(); !errors.Is(err, errSlow) {
			t.Fatalf("got %v from a frozen disk", err)
		}
		thaw <- nil
		if err := w.Flush(); err != nil || !slices.Equal(written, []int{2}) || answers != 3 {
			t.Fatalf("got %v, the writes %v and %d answers", err, written, answers)
		}
	})
}
