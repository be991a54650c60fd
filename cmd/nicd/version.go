package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/kernel/host"
)

func versionCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "version",
		Short: "Print this program's version; the running daemon's is in the status",
		Args:  cobra.NoArgs,
	}
	out := newReporter(command)
	command.RunE = func(*cobra.Command, []string) error {
		build := map[string]string{
			"version":      host.Version(),
			"go":           runtime.Version(),
			"architecture": runtime.GOARCH,
		}
		return out.report(build, fmt.Sprintf("nicd %s (%s, %s)\n", host.Version(), runtime.Version(), runtime.GOARCH))
	}
	return command
}
