// Command bench measures nicd at its default settings against its targets. It needs root.
// docs/performance.md gives the method. It exits with 1 if a target is missed.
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
	"syscall"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

// trialTimeout bounds one trial, beyond any time that it is meant to last.
const trialTimeout = 3 * time.Minute

type bench struct {
	binary string
	runs   int
	// steady is how long the trials that look for false moves last.
	steady time.Duration
}

func main() {
	var b bench
	flag.IntVar(&b.runs, "runs", 15, "trials for each figure")
	flag.DurationVar(&b.steady, "steady", time.Minute, "length of the CPU stress trial")
	only := flag.String("only", "", "run only the figures whose names match this regular expression")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.run(ctx, *only)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context, only string) error {
	wanted, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "nicd-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if b.binary, err = lab.Build(ctx, dir, false); err != nil {
		return err
	}

	fmt.Printf(rowFormat, "", "median", "worst", "target", "over it", "", "peer median")
	var missed error
	for _, f := range slices.Concat(b.faultFigures(), b.steadyFigures(), switchFigures(), channelFigures(), fieldFigures()) {
		if !wanted.MatchString(f.name) {
			continue
		}
		met, err := b.measure(ctx, f)
		if err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
		if !met {
			missed = errors.New("a target was missed")
		}
	}
	return missed
}
