// Command twophase plays random schedules of faults against the daemon's own switchover, commit, commands and
// failover packages, on a virtual network. It checks that no switch splits, that is, commits on one node and aborts on
// another. A seed decides everything, so a failure can be played again.
package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
)

func main() {
	first := flag.Uint64("seed", 0, "the first schedule; even ones have etcd")
	schedules := flag.Uint64("schedules", 10000, "how many to play")
	verbose := flag.Bool("v", false, "print the first one's transcript, whatever comes of it")
	flag.Parse()
	debug.SetGCPercent(1000) // the heap is tiny, and all garbage

	if *verbose {
		fmt.Print(play(*first, true).transcript.String())
	}
	seen, failed := playAll(*first, *schedules)
	if len(failed) > 0 {
		seed := slices.Min(failed)
		w := play(seed, true)
		fmt.Printf("%sseed %d fails: %s\n", &w.transcript, seed, w.violation)
		fmt.Printf("to play it again: go run ./test/twophase -seed %d -schedules 1\n", seed)
		os.Exit(1)
	}
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		fmt.Printf("%9d  %s\n", seen[what], what)
	}
	fmt.Println(*schedules, "schedules passed")
}

// playAll plays schedules until one fails. It counts the situations that they reached, to show what has been tested.
func playAll(first, schedules uint64) (seen map[string]int, failed []uint64) {
	var (
		mu      sync.Mutex
		played  atomic.Uint64
		players sync.WaitGroup
	)
	seen = map[string]int{}
	for range runtime.GOMAXPROCS(0) {
		players.Go(func() {
			for n := played.Add(1); n <= schedules; n = played.Add(1) {
				w := play(first+n-1, false)
				mu.Lock()
				for what, count := range w.seen {
					seen[what] += count
				}
				if w.violation != "" {
					failed = append(failed, first+n-1)
					played.Store(schedules)
				}
				mu.Unlock()
			}
		})
	}
	players.Wait()
	return seen, failed
}
