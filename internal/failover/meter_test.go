package failover

import (
	"testing"
	"time"
)

func TestLossIsNotBlamedOnTheCableWhileAQueueShows(t *testing.T) {
	const best = 10 * time.Microsecond
	for name, c := range map[string]struct {
		slowest time.Duration
		slow    int
		lossy   bool
	}{
		"no queue":        {3 * best, 0, true},
		"noise":           {15 * best, 2, true},
		"one long queue":  {time.Millisecond, 1, false},
		"many short ones": {15 * best, 12, false},
	} {
		m := meter{fastest: best}
		for round := range time.Duration(roundsRemembered) {
			now := epoch.Add(round * 100 * time.Millisecond)
			m.begin(now, auditSamples)
			m.conclude(now, Tally{Small: 70, Large: 20, Slowest: c.slowest, Slow: c.slow})
		}
		if m.lossy != c.lossy || m.audited.IsZero() {
			t.Errorf("%s: %+v", name, m)
		}
	}
}
