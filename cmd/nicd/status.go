package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/render"
)

func statusCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{Use: "status", Short: "Show the ports and links, and why each is where it is", Args: cobra.NoArgs}
	out := newReporter(command)
	all := command.Flags().Bool("all", false, "list every link, however many there are")
	command.RunE = func(*cobra.Command, []string) error {
		status, err := control.NewClient(*runDir).Status(command.Context())
		if err != nil {
			return err
		}
		return out.report(status, render.Status(status, time.Now(), *all))
	}
	return command
}
