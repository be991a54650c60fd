package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/cli/render"
	"github.com/nicd/nicd/internal/control"
)

func holdsCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "holds",
		Short: "Show who holds which port of the cluster, since when and why",
		Args:  cobra.NoArgs,
	}
	out := newReporter(command)
	command.RunE = func(*cobra.Command, []string) error {
		holds, err := control.NewClient(*runDir).Holds(command.Context())
		if err != nil {
			return err
		}
		return out.report(holds, render.Holds(holds, time.Now()))
	}
	return command
}
