package daemon

import (
	"context"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control/localsock"
)

// A queryQueue takes functions that the running instance calls under the loop's lock.
type queryQueue chan func(*instance)

// query calls read on the running instance, under the lock. During a reload, query waits for the next instance.
func query[T any](ctx context.Context, queue queryQueue, read func(*instance) T) (result T, _ error) {
	answer := make(chan T, 1)
	select {
	case queue <- func(in *instance) { answer <- read(in) }:
		return <-answer, nil
	case <-ctx.Done():
		return result, ctx.Err()
	}
}

func (q queryQueue) running(ctx context.Context) (*instance, error) {
	return query(ctx, q, func(in *instance) *instance { return in })
}

// permitted returns the running instance, if the caller passes check under that instance's configuration.
func (q queryQueue) permitted(
	ctx context.Context, caller localsock.Caller, check func(localsock.Rights, localsock.Caller) error,
) (*instance, error) {
	in, err := q.running(ctx)
	if err != nil {
		return nil, err
	}
	if err := check(in.rights(), caller); err != nil {
		return nil, api.Refusef(api.CodeDenied, "%v", err)
	}
	return in, nil
}
