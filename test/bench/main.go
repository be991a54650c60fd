// Command bench measures nicd beside BIRD and MPTCP, and against its targets. It needs root.
// docs/performance.md gives the method. It exits with 1 if a target is missed or a figure fails.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/nicd/nicd/internal/lab"
	"github.com/nicd/nicd/test/vm/guest"
)

// trialTimeout bounds one trial, beyond any time that it is meant to last.
const trialTimeout = 5 * time.Minute

type bench struct {
	binary, nccl string
	runs, faults int
	// steady is how long the trials that look for false moves last.
	steady   time.Duration
	progress progress
	guests   *guest.Pair
}

func main() {
	var b bench
	flag.IntVar(&b.runs, "runs", 15, "trials for each figure")
	flag.IntVar(&b.faults, "faults", 200, "faults of each kind in the search for long TCP stalls")
	flag.DurationVar(&b.steady, "steady", 10*time.Minute, "length of each search for false moves")
	flag.StringVar(&b.nccl, "nccl", "", "a conda prefix with NCCL 2.32, for the figure of its transport")
	only := flag.String("only", "", "run only the figures whose names match this regular expression")
	chart := flag.String("chart", "", "where to draw the race, as SVG")
	inside := flag.String("inside", "", "take one trial, as the benchmark has its guests do")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if *inside != "" {
		err = measureInside(ctx, *inside)
	} else {
		err = b.run(ctx, *only, *chart)
	}
	stop()
	if err != nil {
		b.progress.clear()
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context, only, chart string) error {
	wanted, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	figures := slices.Concat(raceFigures(), b.faultFigures(), costFigures(), b.scaleFigures(), restartFigures(),
		reloadFigures(), switchFigures(), takeoverFigures(),
		b.commitFigures(), channelFigures(), fabricFigures(), hostFigures(), sharingFigures(), b.steadyFigures(),
		b.congestionFigures(), b.stockFigures(), b.guestFigures())
	figures = slices.DeleteFunc(figures, func(f figure) bool { return !wanted.MatchString(f.name) })
	if len(figures) == 0 {
		return fmt.Errorf("no figure's name matches %q", only)
	}
	if min(b.runs, b.faults) < 1 || b.steady < time.Second {
		return errors.New("-runs and -faults must be at least 1, and -steady at least 1s")
	}
	dir, err := os.MkdirTemp("", "nicd-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if b.binary, err = lab.Build(ctx, dir, false); err != nil {
		return err
	}

	results, met, err := b.measureAll(ctx, figures)
	if b.guests != nil {
		b.guests.Close()
	}
	if chart != "" && err == nil {
		err = writeChart(chart, results)
	}
	if err == nil && !met {
		return errors.New("a target was missed, or a figure failed")
	}
	return err
}

// measureAll prints each result as it comes. A figure that fails counts as missed, and does not end the long run.
func (b *bench) measureAll(ctx context.Context, figures []figure) (all []result, met bool, _ error) {
	printHeading()
	b.progress.began = time.Now()
	b.progress.total = len(figures)
	met = true
	for len(figures) > 0 {
		count := 1
		for count < len(figures) && figures[0].group != "" && figures[count].group == figures[0].group {
			count++
		}
		results := make([][]result, count)
		failures := make([]error, count)
		var tasks sync.WaitGroup
		for i, f := range figures[:count] {
			tasks.Go(func() { results[i], failures[i] = b.measure(ctx, f) })
		}
		tasks.Wait()
		if err := ctx.Err(); err != nil {
			return nil, false, err
		}
		b.progress.clear()
		if err := errors.Join(failures...); err != nil {
			fmt.Println("FAILED:", err)
			met = false
		}
		for _, r := range slices.Concat(results...) {
			all = append(all, r)
			if !r.print() {
				met = false
			}
		}
		figures = figures[count:]
		b.progress.done += count
	}
	return all, met, nil
}
