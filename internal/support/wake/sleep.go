package wake

import (
	"context"
	"time"
)

// Sleep returns after a time, or once ctx ends.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
