package daemon

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
)

func TestStopWaitsForEveryTask(t *testing.T) {
	life := lifetime{fail: func(cause error) { t.Errorf("the daemon was stopped: %v", cause) }}
	group := life.newTasks(t.Context())
	var ended atomic.Int32
	for range 3 {
		group.Go(func(ctx context.Context) error {
			<-ctx.Done()
			ended.Add(1)
			return nil
		})
	}
	group.stop()
	if got := ended.Load(); got != 3 {
		t.Errorf("%d of 3 tasks had ended", got)
	}
	group.stop() // a reload stops the same tasks twice
}

func TestAFailedTaskStopsTheDaemon(t *testing.T) {
	ctx, fail := context.WithCancelCause(t.Context())
	defer fail(nil)
	group := lifetime{fail: fail}.newTasks(ctx)
	errBroken := errors.New("broken")
	group.Go(func(context.Context) error { return errBroken })
	group.stop()
	failure, hasFailed := errors.AsType[taskFailure](context.Cause(ctx))
	if !hasFailed || !errors.Is(failure.error, errBroken) {
		t.Errorf("the cause is %v", context.Cause(ctx))
	}
}
