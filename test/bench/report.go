package main

import (
	"fmt"
	"math"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const rowFormat = "%-58s %10s %10s %10s %10s %10s %s\n"

func printHeading() { fmt.Printf(rowFormat, "", "median", "90%", "worst", "target", "beyond it", "") }

func (r result) show(value float64) string {
	if math.IsInf(value, 1) {
		return "-"
	}
	return fmt.Sprintf("%.4g%s", value, r.unit)
}

func (r result) printRow(name string, s series, target, beyond, remark string) {
	tail, worst := s.percentile(90), slices.Max(s)
	if r.floor {
		tail, worst = -s.negated().percentile(90), slices.Min(s)
	}
	fmt.Printf(rowFormat, name, r.show(s.median()), r.show(tail), r.show(worst), target, beyond, remark)
}

func (r result) breaks(value float64) bool { return value != r.target && value > r.target != r.floor }

var verdicts = map[bool]string{false: "MISSED"}

// print reports whether every target was met.
func (r result) print() bool {
	beyond := len(slices.DeleteFunc(slices.Clone(r.ours), func(value float64) bool { return !r.breaks(value) }))
	met := !r.breaks(r.ours.median())
	if r.target == 0 || r.always {
		met = beyond == 0
	}
	remark := verdicts[met]
	if r.interval && len(r.ours) > 1 {
		mean, margin := r.ours.meanAndMargin()
		remark = fmt.Sprintf("mean %.3f ± %.3f (95%%) %s", mean, margin, remark)
	}
	r.printRow(r.name, r.ours, r.show(r.target), fmt.Sprintf("%d of %d", beyond, len(r.ours)), remark)

	for i, rival := range r.rivals {
		ratio := r.ours.median() / r.theirs[i].median()
		remark := fmt.Sprintf("nicd's is %.2f of this", ratio)
		if rival.share > 0 {
			remark += fmt.Sprintf(", and may be %.2f %s", rival.share, verdicts[ratio <= rival.share])
			met = met && ratio <= rival.share
		}
		r.printRow("    "+rival.name, r.theirs[i], "", "", remark)
	}
	return met
}

// progress keeps one line up to date on standard error. If standard error is no terminal, it adds a line each minute.
type progress struct {
	mu           sync.Mutex
	began, shown time.Time
	done, total  int
}

func (p *progress) show(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	elapsed := time.Since(p.began).Round(time.Second)
	line := fmt.Sprintf("[%v, figure %d of %d] %s", elapsed, p.done+1, p.total, fmt.Sprintf(format, args...))
	if p.clear() {
		fmt.Fprint(os.Stderr, line)
	} else if time.Since(p.shown) > time.Minute {
		p.shown = time.Now()
		fmt.Fprintln(os.Stderr, line)
	}
}

// clear erases the line, and reports whether standard error is a terminal.
func (*progress) clear() bool {
	_, err := unix.IoctlGetTermios(unix.Stderr, unix.TCGETS)
	if err == nil {
		fmt.Fprint(os.Stderr, "\r\x1b[K")
	}
	return err == nil
}
