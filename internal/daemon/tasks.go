package daemon

import (
	"context"
	"sync"
)

// A lifetime is the daemon's means to stop, and to learn that it is stopping.
type lifetime struct {
	// fail stops the daemon with an error.
	fail context.CancelCauseFunc
	// stopping is closed once the daemon is to stop.
	stopping <-chan struct{}
}

// tasks are goroutines that stop together. If one fails, the daemon stops.
type tasks struct {
	Go     func(task func(context.Context) error)
	cancel context.CancelFunc
	group  sync.WaitGroup
}

// A taskFailure is the cause of a stop that was not requested.
type taskFailure struct{ error }

func (l lifetime) newTasks(ctx context.Context) *tasks {
	t := &tasks{}
	ctx, t.cancel = context.WithCancel(ctx)
	t.Go = func(task func(context.Context) error) {
		t.group.Go(func() {
			if err := task(ctx); err != nil {
				l.fail(taskFailure{err})
			}
		})
	}
	return t
}

func (t *tasks) stop() {
	t.cancel()
	t.group.Wait()
}
