package daemon

import (
	"context"
	"sync"
)

// tasks are goroutines that stop together. If one fails, the daemon stops.
type tasks struct {
	Go     func(task func(context.Context) error)
	cancel context.CancelFunc
	group  sync.WaitGroup
}

// A taskFailure is the cause of a stop that was not requested.
type taskFailure struct{ error }

func (d *daemon) newTasks(ctx context.Context) *tasks {
	t := &tasks{}
	ctx, t.cancel = context.WithCancel(ctx)
	t.Go = func(task func(context.Context) error) {
		t.group.Go(func() {
			if err := task(ctx); err != nil {
				d.fail(taskFailure{err})
			}
		})
	}
	return t
}

func (t *tasks) stop() {
	t.cancel()
	t.group.Wait()
}
