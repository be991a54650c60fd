package main

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

const rowFormat = "%-52s %9s %9s %9s %9s %-6s %11s\n"

// noTarget marks a figure that is only reported.
var noTarget = math.Inf(1)

// A trial takes one measurement in a fresh lab.
type trial func(context.Context, *lab.Lab) (float64, error)

// A figure is a row of the results.
type figure struct {
	name, unit string
	// target bounds the median or, if it is zero or always is set, every trial.
	target float64
	always bool
	spec   lab.Spec
	trial  trial
	// peer, if set, is the same trial with BIRD in nicd's place, or with what the name gives in brackets. The two alternate.
	peer trial
	// once is for a trial that is long by itself.
	once bool
}

func (b *bench) measure(ctx context.Context, f figure) (met bool, err error) {
	var ours, theirs []float64
	for run := 0; run < b.runs && (run == 0 || !f.once); run++ {
		if ours, err = b.try(ctx, f.spec, f.trial, ours); err != nil {
			return false, err
		}
		if theirs, err = b.try(ctx, f.spec, f.peer, theirs); err != nil {
			return false, fmt.Errorf("its peer: %w", err)
		}
	}

	show := func(value float64) string {
		if math.IsInf(value, 1) || math.IsNaN(value) {
			return "-"
		}
		return fmt.Sprintf("%.4g%s", value, f.unit)
	}
	met = slices.Max(ours) <= f.target || median(ours) <= f.target && f.target > 0 && !f.always
	verdict := ""
	if !met {
		verdict = "MISSED"
	}
	over := len(slices.DeleteFunc(slices.Clone(ours), func(value float64) bool { return value <= f.target }))
	fmt.Printf(rowFormat, f.name, show(median(ours)), show(slices.Max(ours)), show(f.target), fmt.Sprintf("%d of %d", over, len(ours)), verdict, show(median(theirs)))
	return met, nil
}

func (b *bench) try(ctx context.Context, spec lab.Spec, t trial, results []float64) ([]float64, error) {
	if t == nil {
		return results, nil
	}
	spec.Binary, spec.Nodes, spec.Rails = b.binary, max(spec.Nodes, 2), 2
	l, err := lab.New(spec)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	ctx, cancel := context.WithTimeout(ctx, trialTimeout+b.steady)
	defer cancel()
	result, err := t(ctx, l)
	return append(results, result), err
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
