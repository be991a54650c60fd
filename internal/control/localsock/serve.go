package localsock

import (
	"context"
	"sync"
	"time"
)

const acceptRetryInterval = 100 * time.Millisecond

// Serve runs serve for each connection until ctx ends, and then waits for those calls. It retries an accept that
// fails, since an error such as running out of descriptors must not stop the daemon.
func (l *Listener) Serve(ctx context.Context, serve func(context.Context, *Conn)) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	tasks.Go(func() {
		<-ctx.Done()
		_ = l.SetDeadline(time.Now())
	})
	for ctx.Err() == nil {
		if conn, err := l.Accept(); err == nil {
			tasks.Go(func() { serve(ctx, conn.(*Conn)) })
			continue
		}
		select {
		case <-ctx.Done():
		case <-time.After(acceptRetryInterval):
		}
	}
}
