package main

import (
	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/support/text"
)

func reloadCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "reload",
		Short: "Have the daemon read its files again, and say whether that worked",
		Args:  cobra.NoArgs,
	}
	out := newReporter(command)
	command.RunE = func(*cobra.Command, []string) error {
		reloaded, err := control.NewClient(*runDir).Reload(command.Context())
		if err != nil {
			return err
		}
		return out.report(reloaded, text.Printable(reloaded.Message)+"\n")
	}
	return command
}
