package ethtool

import (
	"context"
	"time"
)

const timeout = 100 * time.Millisecond

// A LinkDownReason calls WhyDown with a timeout. A driver that is resetting answers late, and that is just when a
// status is wanted most.
type LinkDownReason chan question

type question struct {
	device string
	answer chan string
}

// Run asks the drivers, one at a time, until ctx ends.
func (r LinkDownReason) Run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case q := <-r:
			q.answer <- WhyDown(q.device)
		}
	}
}

// WhyDown returns why a link is down, or "" if no answer comes within the timeout.
func (r LinkDownReason) WhyDown(device string) string {
	q := question{device, make(chan string, 1)}
	late := time.After(timeout)
	for ask := r; ; ask = nil {
		select {
		case ask <- q:
		case why := <-q.answer:
			return why
		case <-late:
			return ""
		}
	}
}
