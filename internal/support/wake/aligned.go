package wake

import "time"

var epoch = time.Now()

// Aligned returns a channel that delivers once, within an interval, at a time that all routine polls share. Waking the
// process costs more than a poll.
func Aligned(interval time.Duration) <-chan time.Time {
	return time.After(interval - time.Since(epoch)%interval)
}
