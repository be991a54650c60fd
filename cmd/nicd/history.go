package main

import (
	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/cli/render"
	"github.com/nicd/nicd/internal/control"
)

func historyCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "history",
		Short: "Show the cluster's latest switches: who, when, what and the result",
		Args:  cobra.NoArgs,
	}
	out := newReporter(command)
	all := command.Flags().Bool("all", false, "show all that are kept, and not just a screenful")
	command.RunE = func(*cobra.Command, []string) error {
		history, err := control.NewClient(*runDir).History(command.Context())
		if err != nil {
			return err
		}
		return out.report(history, render.History(history, *all))
	}
	return command
}
