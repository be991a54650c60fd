package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/nicd/nicd/internal/lab"
)

// noTarget marks a figure that is only reported.
var noTarget = math.Inf(1)

// A trial takes one measurement in a fresh lab.
type trial func(context.Context, *lab.Lab) (float64, error)

// A survey takes several measurements in one lab that is costly to build. It returns one for each row of its figure.
type survey func(context.Context, *lab.Lab) ([]float64, error)

// A figure is a row of the results.
type figure struct {
	name, unit string
	// target bounds the median or, if it is zero or always is set, every trial. With floor it is a lower bound.
	target        float64
	always, floor bool
	// interval asks for the confidence interval of the mean.
	interval bool

	spec  lab.Spec
	trial trial
	// rivals take their trials in turn with nicd's.
	rivals []rival
	// A figure with a survey has no result of its own, but these rows.
	survey survey
	rows   []figure

	// runs is the number of trials, if it is not the common one.
	runs int
	// Figures of the same group run at the same time.
	group string
	// panel names the part of the chart that shows the figure.
	panel string
}

// A rival does the same trial in another way.
type rival struct {
	name  string
	spec  lab.Spec
	trial trial
	// share is the most that nicd's median may be of the rival's, or zero for no target.
	share float64
}

// A result is a figure's trials, and those of each rival.
type result struct {
	figure
	ours   series
	theirs []series
}

func (b *bench) measure(ctx context.Context, f figure) ([]result, error) {
	if f.survey == nil {
		f.survey, f.rows = f.trial.survey, []figure{f}
	}
	var results []result
	for _, row := range f.rows {
		results = append(results, result{figure: row, theirs: make([]series, len(row.rivals))})
	}
	runs := cmp.Or(f.runs, b.runs)
	for run := range runs {
		b.progress.show("%s, trial %d of %d", f.name, run+1, runs)
		values, err := b.try(ctx, f.spec, f.survey)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.name, err)
		}
		for i, value := range values {
			results[i].ours = append(results[i].ours, value)
		}
		for i, r := range f.rivals {
			if values, err = b.try(ctx, r.spec, r.trial.survey); err != nil {
				return nil, fmt.Errorf("%s: %s: %w", f.name, r.name, err)
			}
			results[0].theirs[i] = append(results[0].theirs[i], values...)
		}
	}
	return results, nil
}

func (t trial) survey(ctx context.Context, l *lab.Lab) ([]float64, error) {
	value, err := t(ctx, l)
	return []float64{value}, err
}

func (b *bench) try(ctx context.Context, spec lab.Spec, take survey) ([]float64, error) {
	spec.Binary = b.binary
	spec.Nodes = max(spec.Nodes, 2)
	spec.Rails = max(spec.Rails, 2)
	l, err := lab.New(spec)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	ctx, cancel := context.WithTimeout(ctx, trialTimeout+b.steady)
	defer cancel()
	return take(ctx, l)
}

// A series is the values of some trials.
type series []float64

func (s series) median() float64 { return (s.percentile(50) - s.negated().percentile(50)) / 2 }

// percentile is by the nearest rank.
func (s series) percentile(p float64) float64 {
	return slices.Sorted(slices.Values(s))[int(math.Ceil(p/100*float64(len(s))))-1]
}

func (s series) negated() (negated series) {
	for _, value := range s {
		negated = append(negated, -value)
	}
	return negated
}

// meanAndMargin returns the 95% confidence interval of the mean. It approximates Student's t, to within 2% for five
// values or more.
func (s series) meanAndMargin() (mean, margin float64) {
	n, squares := float64(len(s)), 0.0
	for _, value := range s {
		mean += value / n
	}
	for _, value := range s {
		squares += (value - mean) * (value - mean)
	}
	t := 1.96 + 2.4/(n-1) + 3.2/(n-1)/(n-1)
	return mean, t * math.Sqrt(squares/(n-1)/n)
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
