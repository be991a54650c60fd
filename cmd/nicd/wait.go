package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/control"
)

func waitCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{Use: "wait", Short: "Wait until every link is up and has a proven backup", Args: cobra.NoArgs}
	out := newReporter(command)
	timeout := command.Flags().Duration("timeout", 30*time.Second, "how long to wait; 0 means for ever")
	peers := command.Flags().StringSlice("peers", nil, "wait only for the links to these peers (default: all)")
	command.RunE = func(*cobra.Command, []string) error {
		ctx := command.Context()
		if *timeout != 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, *timeout)
			defer cancel()
		}
		for i, peer := range *peers {
			(*peers)[i] = strings.TrimSpace(peer)
		}
		status, err := control.NewClient(*runDir).Wait(ctx, *peers)
		if err != nil {
			return err
		}
		return out.report(status, status.Summary()+"\n")
	}
	return command
}
