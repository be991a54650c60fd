package main

import (
	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/cli/top"
	"github.com/nicd/nicd/internal/control"
)

func topCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "top",
		Short: "Show ports, traffic, peers and events, live",
		Long: `Show ports, traffic in bits a second, peers and events, live. Type q to quit.

A row of the grid is a port, and a cell the worst of its links to some peers. Without a
terminal, or with --json, it prints once. NO_COLOR turns the colours off.`,
		Args: cobra.NoArgs,
	}
	out := newReporter(command)
	command.RunE = func(*cobra.Command, []string) error {
		client := control.NewClient(*runDir)
		if !out.asJSON {
			return top.Run(command.Context(), client.Overview)
		}
		overview, err := client.Overview(command.Context())
		if err != nil {
			return err
		}
		return out.report(overview, "")
	}
	return command
}
