package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/cli/render"
	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/control"
)

func statusCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "status",
		Short: "Show the ports and links, and why each is where it is",
		Args:  cobra.NoArgs,
	}
	out := newReporter(command)
	all := command.Flags().Bool("all", false, "list every link or node, however many there are")
	everyNode := command.Flags().Bool("cluster", false, "gather every node's view, faults first")
	command.RunE = func(*cobra.Command, []string) error {
		client, links := control.NewClient(*runDir), render.Screenful
		if *everyNode {
			nodes, err := client.Cluster(command.Context())
			if err != nil {
				return err
			}
			return out.report(nodes, render.Cluster(nodes, *all))
		}
		if out.asJSON {
			return client.CopyStatus(command.Context(), command.OutOrStdout())
		} else if *all {
			links = cluster.MaxPaths
		}
		status, err := client.Worst(command.Context(), links)
		if err != nil {
			return err
		}
		return out.report(status, render.Status(status, time.Now(), *all))
	}
	return command
}
