package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/control"
)

func waitCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "wait",
		Short: "Wait until every link is up and has a proven backup",
		Args:  cobra.NoArgs,
	}
	out := newReporter(command)
	timeout := command.Flags().Duration("timeout", 30*time.Second, "how long to wait; 0 means for ever")
	peers := command.Flags().StringArray("peers", nil, "wait only for these peers, such as b,gpu[01-08] (default: all)")
	command.RunE = func(*cobra.Command, []string) error {
		ctx := command.Context()
		if *timeout != 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, *timeout)
			defer cancel()
		}
		names, err := expandHosts(*peers)
		if err != nil {
			return err
		}
		status, err := control.NewClient(*runDir).Wait(ctx, names)
		if err != nil {
			return err
		}
		return out.report(status, status.Summary()+"\n")
	}
	return command
}
