package ethtool

import (
	"context"
	"time"
)

const patience = 100 * time.Millisecond

// An LinkDownReason gives up on a driver that is resetting, which is just when a status is wanted most.
type LinkDownReason chan question

type question struct {
	device string
	answer chan string
}

// Run puts the questions until ctx ends.
func (a LinkDownReason) Run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case q := <-a:
			q.answer <- WhyDown(q.device)
		}
	}
}

// WhyDown returns "" if no answer comes soon.
func (a LinkDownReason) WhyDown(device string) string {
	q, late := question{device, make(chan string, 1)}, time.After(patience)
	for ask := a; ; ask = nil {
		select {
		case ask <- q:
		case why := <-q.answer:
			return why
		case <-late:
			return ""
		}
	}
}
