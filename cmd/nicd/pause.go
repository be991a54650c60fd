package main

import (
	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/control"
)

func pauseCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{Use: "pause", Short: "Stop failovers and failbacks in the whole cluster"}
	return setPausedCommand(command, runDir, true, `paused: no link is protected until "nicd resume"`)
}

func resumeCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{Use: "resume", Short: "Restart failovers and failbacks in the whole cluster"}
	return setPausedCommand(command, runDir, false, "resumed")
}

func setPausedCommand(command *cobra.Command, runDir *string, paused bool, done string) *cobra.Command {
	flags := newSwitchFlags(command)
	command.Args = cobra.NoArgs
	command.RunE = func(*cobra.Command, []string) error {
		result, err := control.NewClient(*runDir).SetPaused(command.Context(), paused, flags.options())
		return flags.conclude(result, err, done)
	}
	return command
}
