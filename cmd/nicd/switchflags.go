package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cli/render"
)

// switchFlags are the flags and the output of a command that changes the whole cluster.
type switchFlags struct {
	*reporter
	values  api.SwitchOptions
	timeout time.Duration
}

func newSwitchFlags(command *cobra.Command) *switchFlags {
	f := &switchFlags{reporter: newReporter(command)}
	flags := command.Flags()
	flags.StringVar(&f.values.Owner, "owner", "",
		`who gives the order; only its owner lifts a hold (default "operator")`)
	flags.StringVar(&f.values.Reason, "reason", "", `why, for "nicd holds"`)
	flags.BoolVar(&f.values.DryRun, "dry-run", false, "prove the paths and print what would move, but change nothing")
	flags.DurationVar(&f.timeout, "timeout", 0,
		"how long the nodes and the runtimes have to agree (default: switch.timeout)")
	flags.BoolVar(&f.values.SkipDown, "skip-down", false, "go on without the nodes that do not answer")
	return f
}

func (f *switchFlags) allowForce() *switchFlags {
	f.command.Flags().BoolVar(&f.values.Force, "force", false,
		"go on even if a link cannot move, or a runtime objects or is silent")
	return f
}

func (f *switchFlags) options() api.SwitchOptions {
	if f.command.Flags().Changed("timeout") {
		f.values.Timeout = f.timeout.String()
	}
	return f.values
}

// conclude prints a result; done is the word for success, such as "drained". With --json, a refusal is printed too.
func (f *switchFlags) conclude(result api.SwitchResult, err error, done string) error {
	if err == nil {
		return f.report(result, render.SwitchResult(result, done))
	}
	if refusal, ok := errors.AsType[*api.Refusal](err); ok {
		return errors.Join(err, f.report(refusal, ""))
	}
	return err
}
