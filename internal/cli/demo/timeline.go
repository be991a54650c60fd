package demo

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

const (
	sampleInterval = 50 * time.Millisecond
	width          = 72
)

// A timeline is the packets that one node sent on each rail, and when each scene began.
type timeline struct {
	mu      sync.Mutex
	samples [][]uint64 // each rail's running total
	scenes  []mark
}

type mark struct {
	sample         int
	title, outcome string
}

func (t *timeline) sample(ctx context.Context, ports []*lab.Port) error {
	ticker := time.NewTicker(sampleInterval)
	defer ticker.Stop()
	for {
		totals := make([]uint64, len(ports))
		for rail, port := range ports {
			var err error
			if totals[rail], err = port.Sent(); err != nil {
				return err
			}
		}
		t.mu.Lock()
		t.samples = append(t.samples, totals)
		t.mu.Unlock()
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
	}
}

func (t *timeline) begin(title string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.scenes = append(t.scenes, mark{sample: len(t.samples), title: title})
}

func (t *timeline) conclude(outcome string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.scenes[len(t.scenes)-1].outcome = outcome
}

// draw returns the timeline as text. draw takes no lock, so sampling must have ended.
func (t *timeline) draw() string {
	perColumn := (len(t.samples) + width - 1) / width
	rails := make([][]uint64, len(t.samples[0]))
	var peak uint64
	for rail := range rails {
		for end := perColumn; end < len(t.samples); end += perColumn {
			rails[rail] = append(rails[rail], t.samples[end][rail]-t.samples[end-perColumn][rail])
		}
		peak = max(peak, slices.Max(rails[rail]))
	}

	var out strings.Builder
	fmt.Fprintf(&out, "Packets sent by a, %v a column:\n\n", time.Duration(perColumn)*sampleInterval)
	bars := []rune("·▁▂▃▄▅▆▇█")
	for rail, columns := range rails {
		fmt.Fprintf(&out, "rail %d  ", rail)
		for _, packets := range columns {
			out.WriteRune(bars[int(math.Round(float64(packets)/float64(peak)*float64(len(bars)-1)))])
		}
		out.WriteString("\n")
	}
	axis := []byte(strings.Repeat(" ", width+1))
	for i, scene := range t.scenes {
		axis[scene.sample/perColumn] = byte('1' + i)
	}
	fmt.Fprintf(&out, "        %s\n\n%-47s %10s %16s\n",
		strings.TrimRight(string(axis), " "), "", "UDP outage", "longest TCP wait")
	for i, scene := range t.scenes {
		fmt.Fprintf(&out, "%d. %-44s %s\n", i+1, scene.title, scene.outcome)
	}
	return out.String()
}
