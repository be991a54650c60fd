package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/api"
	"github.com/nicd/nicd/internal/cli/render"
	"github.com/nicd/nicd/internal/control"
	"github.com/nicd/nicd/internal/support/text"
)

func watchCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{Use: "watch", Short: "Show the status, then each event as it happens", Args: cobra.NoArgs}
	out := newReporter(command)
	command.RunE = func(*cobra.Command, []string) error {
		err := control.NewClient(*runDir).Events(command.Context(), func(event api.Event) error {
			if event.Status != nil {
				return out.report(event, render.Status(event.Status.Truncate(render.Screenful), event.Time, false)+"\n")
			}
			at := event.Time.Local().Format("15:04:05.000")
			return out.report(event, fmt.Sprintf("%s  %s\n", at, text.Printable(event.Message)))
		})
		if errors.Is(err, context.Canceled) {
			return nil
		}
		return err
	}
	return command
}
