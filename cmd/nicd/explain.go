package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/cli/render"
	"github.com/nicd/nicd/internal/control"
)

func explainCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "explain PEER...",
		Short: "Show each path to a peer, why it was or was not chosen, and recent moves",
		Args:  cobra.MinimumNArgs(1),
	}
	out := newReporter(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		return forEachHost(args, func(peer string) error {
			explanation, err := control.NewClient(*runDir).Explain(command.Context(), peer)
			if err != nil {
				return err
			}
			return out.report(explanation, render.Explanation(explanation, time.Now()))
		})
	}
	return command
}
