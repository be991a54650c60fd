package wake

import "time"

var epoch = time.Now()

// Aligned returns a channel that delivers once, at a time that all routine polls share, since waking the process costs
// more than a poll. The wait is within half an interval of the interval.
func Aligned(interval time.Duration) <-chan time.Time {
	elapsed := time.Since(epoch)
	return time.After(elapsed.Round(interval) + interval - elapsed)
}
