package main

import (
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/nicd/nicd/internal/daemon"
	"github.com/nicd/nicd/internal/daemon/logging"
)

func runCommand(runDir *string) *cobra.Command {
	var options daemon.Options
	command := &cobra.Command{
		Use:   "run",
		Short: "Run the daemon",
		Long:  `Run the daemon. "nicd reload" or SIGHUP reloads it. Stopping it leaves traffic where it is.`,
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			// Go would end a crash, or the watchdog's SIGABRT, with status 2, which tells systemd not to restart.
			debug.SetTraceback("crash")
			// A log reader that goes away must not take the daemon with it.
			signal.Ignore(syscall.SIGPIPE)
			reload := make(chan os.Signal, 1)
			signal.Notify(reload, syscall.SIGHUP)
			defer signal.Stop(reload)
			log, flush := logging.New(command.ErrOrStderr())
			defer flush()

			options.RunDir = *runDir
			options.Log = log
			options.Hangups = reload
			return daemon.Run(command.Context(), options)
		},
	}
	configFlag(command, &options.ConfigPath)
	stateDirFlag(command, &options.StateDir)
	sysfsFlag(command, &options.Sysfs)
	command.Flags().StringVar(&options.Node, "node", "", "this node's name (default: found by its addresses)")
	command.Flags().BoolVar(&options.Observe, "observe", false, "report what nicd would do, and move nothing")
	return command
}
