package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/cli/preload"
)

func execCommand(runDir *string) *cobra.Command {
	command := &cobra.Command{
		Use:   "exec -- COMMAND [ARGUMENT...]",
		Short: "Run an unmodified RDMA program under protection (experimental)",
		Long: `Run an unmodified RDMA program under protection. This is experimental.

The program replaces nicd, so it keeps the process id, and its exit status is its own. Run both ends of each connection
this way. "nicd status" lists the queue pairs that are not protected, and why.`,
		Args: cobra.MinimumNArgs(1),
	}
	command.Flags().SetInterspersed(false)
	command.RunE = func(_ *cobra.Command, args []string) error {
		signal.Reset() // so that the program ignores SIGINT if nicd was started that way
		library, err := preload.Find(preload.Library)
		if err != nil {
			return err
		}
		program, err := exec.LookPath(args[0])
		if err != nil {
			return err
		}
		environment, err := preload.Environment(os.Environ(), library, *runDir)
		if err != nil {
			return err
		}
		return fmt.Errorf("run %s: %w", program, syscall.Exec(program, args, environment))
	}
	return command
}
