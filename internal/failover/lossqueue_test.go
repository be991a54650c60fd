package failover

import "testing"

func TestOnlyPathsBeyondTheMostThatCanWaitSkipTheLossTest(t *testing.T) {
	for name, test := range map[string]struct{ paths, lossEvery, leastSkipped, mostSkipped int }{
		"few enough":   {paths: mostWaiting, lossEvery: 1e6},
		"too many":     {paths: 5000, lossEvery: 1e6, leastSkipped: 3800, mostSkipped: 5000 - mostWaiting},
		"with a fault": {paths: 5000, lossEvery: passesToSkip},
	} {
		tests := lossTests{testRounds: testsAtOnce}
		for range test.paths {
			tests.admit(&path{needsLossTest: true})
		}
		tested, skipped := &path{monitor: lossMonitor{cleanRounds: cleanRoundsToPass}}, 0
		for round := 1; len(tests.waiting) > 0; round++ {
			lost := 0
			if round%test.lossEvery == 0 {
				lost = 1
			}
			for _, ready := range tests.noteTestRound(tested, lost) {
				if !ready.needsLossTest {
					skipped++
				}
			}
		}
		if skipped < test.leastSkipped || skipped > test.mostSkipped {
			t.Errorf("%s: %d paths skipped the test", name, skipped)
		}
	}
}
