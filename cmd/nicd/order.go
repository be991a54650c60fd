package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cli/render"
)

// An order is the flags and the output of a command that changes the whole cluster.
type order struct {
	*reporter
	flags   api.SwitchOptions
	timeout time.Duration
}

func newOrder(command *cobra.Command) *order {
	o := &order{reporter: newReporter(command)}
	flags := command.Flags()
	flags.StringVar(&o.flags.Owner, "owner", "", `who gives the order; only its owner lifts a hold (default "operator")`)
	flags.StringVar(&o.flags.Reason, "reason", "", `why, for "nicd holds"`)
	flags.BoolVar(&o.flags.DryRun, "dry-run", false, "prove the paths and print what would move, but change nothing")
	flags.DurationVar(&o.timeout, "timeout", 0, "how long the nodes and the runtimes have to agree (default: switch.timeout)")
	flags.BoolVar(&o.flags.SkipDown, "skip-down", false, "go on without the nodes that do not answer")
	return o
}

func (o *order) allowForce() *order {
	o.command.Flags().BoolVar(&o.flags.Force, "force", false, "go on even if a link cannot move, or a runtime objects or is silent")
	return o
}

func (o *order) options() api.SwitchOptions {
	if o.command.Flags().Changed("timeout") {
		o.flags.Timeout = o.timeout.String()
	}
	return o.flags
}

// conclude prints a result, with the word for its success. With --json it prints a refusal too.
func (o *order) conclude(result api.SwitchResult, err error, done string) error {
	if err == nil {
		return o.report(result, render.SwitchResult(result, done))
	}
	if refusal, ok := errors.AsType[*api.Refusal](err); ok {
		return errors.Join(err, o.report(refusal, ""))
	}
	return err
}
