package main

import (
	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/support/text"
)

func leaveCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "leave",
		Short: "Bring the links home, say goodbye to the peers, remove all from the kernel, and stop the daemon",
		Args:  cobra.NoArgs,
	}
	out := newReporter(command)
	var request api.LeaveRequest
	command.Flags().BoolVar(&request.Force, "force", false, "go on although links need their backup")
	command.RunE = func(*cobra.Command, []string) error {
		left, err := control.NewClient(*runDir).Leave(command.Context(), request)
		if err != nil {
			return err
		}
		words := "left the cluster: the kernel is as nicd found it, and the daemon has stopped\n"
		if left.Warning != "" {
			words += "warning: " + text.Printable(left.Warning) + "\n"
		}
		return out.report(left, words)
	}
	return command
}
