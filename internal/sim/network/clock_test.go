package network

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestTimersFireByTimeThenRankThenAge(t *testing.T) {
	type entry struct{ delay, rank, order int }
	const end = 15
	start, random := time.Unix(1, 0), rand.New(rand.NewPCG(1, 0))
	w := New(start, 0)
	var want, got []entry
	for order := range 500 {
		e := entry{random.IntN(20), random.IntN(3), order}
		w.set(time.Duration(e.delay), e.rank, func() {
			got = append(got, entry{int(w.Now().Sub(start)), e.rank, order})
		})
		if e.delay < end {
			want = append(want, e)
		}
	}
	slices.SortStableFunc(want, func(a, b entry) int { return cmp.Or(a.delay-b.delay, a.rank-b.rank) })
	w.RunUntil(start.Add(end))
	if !slices.Equal(got, want) || !w.Now().Equal(start.Add(end)) {
		t.Errorf("at %v, these have fired: %v", w.Now().Sub(start), got)
	}
}
