package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/kernel"
	"github.com/nicd/nicd/internal/kernel/host"
	"github.com/nicd/nicd/internal/support/text"
)

func cleanupCommand(runDir *string) *cobra.Command {
	var stateDir string
	command := &cobra.Command{
		Use:   "cleanup",
		Short: "Remove all that nicd put in the kernel",
		Long: `Remove all that nicd put in the kernel. The daemon must be stopped.

It goes by the tags on nicd's routes, rules and filters and by the record in the
state directory, so it works whether the configuration is sound, broken or gone.`,
		Args: cobra.NoArgs,
	}
	configFlag(command, new(string))
	stateDirFlag(command, &stateDir)
	force := command.Flags().Bool("force", false, "go on although links are on a backup")
	command.RunE = func(*cobra.Command, []string) error {
		if err := host.CheckPrivilege(); err != nil {
			return err
		}
		claim, err := host.ClaimNamespace()
		if err != nil {
			return fmt.Errorf("%w: stop it first", err)
		}
		defer claim.Close()
		var storeErr error
		dirs := kernel.Dirs{Run: *runDir, State: stateDir, Store: func(write func() error) { storeErr = write() }}
		unrecorded, err := kernel.Cleanup(dirs, *force)
		if err == nil && storeErr != nil {
			err = fmt.Errorf("the kernel is clean, but nicd's record of it stays: %w", storeErr)
		}
		if err != nil {
			return err
		}
		if len(unrecorded) > 0 {
			_, err = fmt.Fprintln(command.ErrOrStderr(), text.Printable(fmt.Sprintf(
				"nicd: warning: %s has no record of %s, so their qdiscs stay: "+
					"run this again with the daemon's --state-dir",
				stateDir, text.List(unrecorded))))
			return err
		}
		_, err = fmt.Fprintf(command.OutOrStdout(),
			"removed nicd's routes, rules and programs, and undid what %s records\n", text.Printable(stateDir))
		return err
	}
	return command
}
